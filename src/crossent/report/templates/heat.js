// Draws the heat map whose card this script is in. Text reaches the page only as textContent.
// The text is cut into parts, and only those near the view get an element for each piece.
(() => {
  const PART = 600;
  const card = document.currentScript.parentElement;
  const find = (selector) => card.querySelector(selector);
  const { pieces, headings, layers, notes } = JSON.parse(find("script").textContent);
  const view = find(".scroll"), detail = find(".detail"), near = new Set();
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const plain = (part) => pieces.slice(part.first, part.stop).join("");
  let layer, chosen;

  function paint(part) {
    const spans = pieces.slice(part.first, part.stop).map((text, offset) => {
      const index = part.first + offset, value = layer.values[index];
      const span = make("span", { textContent: text, index });
      span.classList.toggle("unscored", value === null);
      span.classList.toggle("break", /^[\r\n]/.test(text));
      span.style.setProperty("--heat", value === "∞" ? 1 : Math.min(value / layer.hottest, 1));
      return span;
    });
    part.replaceChildren(...spans);
  }

  const watcher = new IntersectionObserver((changes) => {
    for (const { target: part, isIntersecting } of changes) {
      if (isIntersecting) near.add(part), paint(part);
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
    const last = headings[position + 1]?.[0] ?? pieces.length;
    view.append(make("h3", { textContent: title }));
    for (let first = start; first < last;) {
      const part = make("div", { className: "part", first, stop: endOfPart(first, last) });
      part.textContent = plain(part);
      part.style.containIntrinsicHeight = `auto ${Math.ceil((part.stop - first) / 15)}lh`;
      view.append(part);
      watcher.observe(part);
      first = part.stop;
    }
  });

  // A character that is split over several pieces lies in the first, and the others are empty.
  function describe(first) {
    const lines = [JSON.stringify(pieces[first])];
    if (layer.values[first] === null) return `${lines[0]}\nnot scored`;
    const all = [first];
    while (pieces[all.at(-1) + 1] === "" && all.length < 8) all.push(all.at(-1) + 1);
    for (const { label, values, unit } of layers) {
      lines.push(`${label}: ${all.map((index) => values[index]).join(" + ")} ${unit}`);
    }
    for (const [label, texts] of notes) lines.push(`${label}: ${JSON.stringify(texts[first])}`);
    return lines.join("\n");
  }

  function choose(span) {
    chosen?.classList.remove("chosen");
    chosen = span?.index === undefined ? null : span;
    detail.hidden = !chosen;
    if (!chosen) return;
    chosen.classList.add("chosen");
    detail.textContent = describe(chosen.index);
    const box = chosen.getClientRects()[0], frame = card.getBoundingClientRect();
    const below = box.bottom + detail.offsetHeight + 6 < innerHeight;
    detail.style.left = `${Math.min(box.left - frame.left, frame.width - detail.offsetWidth - 8)}px`;
    detail.style.top = `${(below ? box.bottom + 6 : box.top - detail.offsetHeight - 6) - frame.top}px`;
  }

  view.onmouseover = view.onclick = (event) => choose(event.target);
  view.onmouseleave = view.onscroll = () => choose(null);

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
