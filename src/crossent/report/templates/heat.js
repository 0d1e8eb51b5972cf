// Draws the heat map whose card this script is in. Text reaches the page only as textContent.
// The text is cut into parts, and only those near the view get an element for each piece.
(() => {
  const PART = 600;
  const card = document.currentScript.parentElement;
  const find = (selector) => card.querySelector(selector);
  const { pieces, headings, layers, notes, documents } = JSON.parse(find("script").textContent);
  const view = find(".scroll"), detail = find(".detail"), near = new Set();
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const plain = (part) => pieces.slice(part.first, part.stop).join("");
  const parts = [], starts = new Set(headings.map(([start]) => start));
  const endOfDocument = (position) => headings[position + 1]?.[0] ?? pieces.length;
  let layer, chosen = -1, linked = [0, 0];

  // A character that is split over several pieces lies in the first, and the others are empty.
  function valuesAt(first, { values }) {
    let stop = first + 1;
    while (pieces[first] && pieces[stop] === "" && !starts.has(stop)) stop++;
    return values.slice(first, stop).filter((value) => value !== null);
  }
  const sum = (values) => values.includes("∞") ? Infinity : values.reduce((a, b) => a + b, 0);

  function paint(part) {
    const spans = pieces.slice(part.first, part.stop).map((text, offset) => {
      const index = part.first + offset, values = valuesAt(index, layer);
      const span = make("span", { textContent: text, index });
      span.classList.toggle("unscored", !values.length);
      span.classList.toggle("break", /^[\r\n]/.test(text));
      span.classList.toggle("chosen", index === chosen);
      span.classList.toggle("linked", linked[0] <= index && index < linked[1]);
      span.style.setProperty("--heat", Math.min(sum(values) / layer.hottest, 1));
      return span;
    });
    part.replaceChildren(...spans);
  }

  function spanAt(index) {
    const part = parts.find(({ stop }) => index < stop);
    if (!part.children.length) near.add(part), paint(part);
    return part.children[index - part.first];
  }

  const watcher = new IntersectionObserver((changes) => {
    for (const { target: part, isIntersecting } of changes) {
      if (isIntersecting) spanAt(part.first);
      else if (near.delete(part)) part.textContent = plain(part);
    }
  }, { root: view, rootMargin: "600px" });

  // A part ends after a line or, failing that, before a word.
  function endOfPart(first, last) {
    const limit = Math.min(last, first + 4 * PART);
    for (let stop = first + PART; stop < limit; stop++) {
      const late = stop > first + 3 * PART && pieces[stop].startsWith(" ");
      if (late || pieces[stop - 1].endsWith("\n")) return stop;
    }
    return limit;
  }

  headings.forEach(([start, title], position) => {
    const last = endOfDocument(position);
    view.append(make("h3", { textContent: title, dir: "auto" }));
    for (let first = start; first < last;) {
      const part = make("div", { className: "part", first, stop: endOfPart(first, last) });
      part.textContent = plain(part);
      part.style.containIntrinsicHeight = `auto ${Math.ceil((part.stop - first) / 15)}lh`;
      view.append(part);
      parts.push(part);
      watcher.observe(part);
      first = part.stop;
    }
  });

  function describe(index) {
    const lines = [JSON.stringify(pieces[index])];
    if (!valuesAt(index, layer).length) return `${lines[0]}\nnot scored`;
    for (const each of layers) {
      const values = valuesAt(index, each), total = +sum(values).toPrecision(4);
      const added = values.length > 1 && isFinite(total) ? ` = ${total}` : "";
      if (values.length) lines.push(`${each.label}: ${values.join(" + ")}${added} ${each.unit}`);
    }
    for (const [label, texts] of notes) lines.push(`${label}: ${JSON.stringify(texts[index])}`);
    return lines.join("\n");
  }

  // Marks a piece, and shows its figures while it is in view.
  function choose(index = -1) {
    find(".chosen")?.classList.remove("chosen");
    detail.hidden = (chosen = index) < 0;
    if (detail.hidden) return;
    const span = spanAt(index), box = span.getClientRects()[0];
    const frame = card.getBoundingClientRect(), { top, bottom } = view.getBoundingClientRect();
    if (box.bottom < top || box.top > bottom) return choose();
    span.classList.add("chosen");
    detail.textContent = describe(index);
    const below = box.bottom + detail.offsetHeight + 6 < innerHeight;
    detail.style.left = `${Math.min(box.left - frame.left, frame.width - detail.offsetWidth - 8)}px`;
    detail.style.top = `${(below ? box.bottom + 6 : box.top - detail.offsetHeight - 6) - frame.top}px`;
  }

  // Goes to the nearest piece that has text, from `index` on in the direction of `step`.
  function visit(index, step, block = "nearest") {
    while (pieces[index] === "") index += step;
    if (!pieces[index]) return;
    spanAt(index).scrollIntoView({ block });
    choose(index);
  }

  function firstInView() {
    const { top } = view.getBoundingClientRect();
    const inView = (element) => element.getBoundingClientRect().bottom > top;
    const part = parts.find(inView);
    return part && [...spanAt(part.first).parentElement.children].find(inView)?.index;
  }

  view.onmousemove = view.onclick = (event) => choose(event.target.index);
  view.onmouseleave = () => view.matches(":focus") || choose();
  view.onblur = () => choose();
  view.onscroll = () => choose(chosen);
  view.onfocus = () => view.matches(":focus-visible") && choose(firstInView());
  view.onkeydown = (event) => {
    const from = (step) => [chosen < 0 ? firstInView() : chosen + step, step];
    const move = {
      ArrowRight: from(1), ArrowLeft: from(-1), Home: [0, 1], End: [pieces.length - 1, -1],
    }[event.key];
    if (event.key === "Escape") choose();
    if (move && !event.altKey && !event.metaKey) event.preventDefault(), visit(...move);
  };
  addEventListener("beforeprint", () => parts.forEach(({ first }) => spanAt(first)));

  // The pieces that hold the characters start:end of a document. Python counts code points.
  function locate(number, start, end) {
    const position = documents.indexOf(number), last = endOfDocument(position);
    let first, index = headings[position]?.[0];
    for (let offset = 0; index < last && (offset < end || first === undefined); index++) {
      offset += [...pieces[index]].length;
      if (offset > start) first ??= index;
    }
    return first === undefined ? null : [first, index];
  }

  function link() {
    for (const anchor of card.parentElement.querySelectorAll("a[data-place]")) {
      const place = locate(...anchor.dataset.place.split(",").map(Number));
      if (!place) continue;
      anchor.href = "#";
      anchor.onclick = (event) => {
        event.preventDefault();
        linked = place;
        near.forEach(paint);
        view.focus({ preventScroll: true });
        visit(place[0], 1, "center");
      };
    }
  }
  if (document.readyState === "loading") addEventListener("DOMContentLoaded", link);
  else link();

  const buttons = layers.map((each) => make("button", {
    textContent: each.label,
    onclick() {
      layer = each;
      for (const button of buttons) button.setAttribute("aria-pressed", button === this);
      find(".ramp + span").textContent = `${+each.hottest.toPrecision(3)} ${each.unit}`;
      near.forEach(paint);
    },
  }));
  find(".layers").append(...buttons);
  buttons[0].click();
})();
