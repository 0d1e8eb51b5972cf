// Plays the game whose card this script is in. Text reaches the page only as textContent.
(() => {
  const card = document.currentScript.parentElement;
  const find = (selector) => card.querySelector(selector);
  const nodes = JSON.parse(find("script").textContent).map(
    ([text, detail, yes, no]) => ({ text, detail, yes, no }));
  const answers = [];

  function show() {
    let node = nodes[0];
    find("ol").replaceChildren(...answers.map((answer) => {
      const step = document.createElement("li");
      step.textContent = `${node.text} ${answer}`;
      node = nodes[node[answer]];
      return step;
    }));
    const found = node.yes === null;
    card.classList.toggle("found", found);
    find(".question").textContent = node.text;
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
    find(`[name=${name}]`).onclick = () => { move(); show(); };
  }
  show();
})();
