// Plays the game whose card this script is in. Text reaches the page only as text nodes.
(() => {
  const card = document.currentScript.parentElement;
  const find = (selector) => card.querySelector(selector);
  const nodes = JSON.parse(find("script").textContent).map(
    ([text, detail, yes, no]) => ({ text, detail, yes, no }));
  const answers = [];

  // A node's text comes in runs, of which every second one reads from right to left.
  const isolated = (runs) => runs.map((textContent, index) =>
    index % 2 ? Object.assign(document.createElement("bdi"), { textContent }) : textContent);

  function show() {
    let node = nodes[0];
    find("ol").replaceChildren(...answers.map((answer) => {
      const step = document.createElement("li");
      step.append(...isolated(node.text), ` ${answer}`);
      node = nodes[node[answer]];
      return step;
    }));
    const found = node.yes === null;
    card.classList.toggle("found", found);
    find(".question").replaceChildren(...isolated(node.text));
    find(".question + p").textContent = node.detail;
    find("[name=yes]").disabled = find("[name=no]").disabled = found;
    find("[name=undo]").disabled = find("[name=restart]").disabled = !answers.length;
  }

  const moves = {
    yes: () => answers.push("yes"),
    no: () => answers.push("no"),
    undo: () => answers.pop(),
    restart: () => answers.splice(0),
  };
  for (const [name, move] of Object.entries(moves)) {
    const button = find(`[name=${name}]`);
    button.onclick = () => {
      move();
      show();
      // A disabled button would drop the keyboard's focus.
      if (button.disabled) find(answers.length ? "[name=restart]" : "[name=yes]").focus();
    };
  }
  show();
})();
