// Sorts the report's tables, and stacks the cells of one that is too wide for the screen.
for (const table of document.currentScript.parentElement.querySelectorAll("table")) {
  const heads = [...table.tHead.rows[0].cells], body = table.tBodies[0], rows = [...body.rows];
  const { compare } = new Intl.Collator("en", { numeric: true });

  // Numbers come first, by value, as does text that starts with one. Blanks are always last.
  function keyed(row, column) {
    const { dataset: { value }, textContent: text } = row.cells[column];
    const leading = text.match(/^[[(]?(-?\d+(,\d{3})*(\.\d+)?(e[-+]?\d+)?)/)?.[1];
    const number = Number(value || leading?.replaceAll(",", ""));
    return { row, text, number, blank: !text || value === "NaN" };
  }
  const ascending = (a, b) =>
    isNaN(a.number) - isNaN(b.number) || a.number - b.number || compare(a.text, b.text);

  heads.forEach((head, column) => {
    if (!head.firstChild) return;
    for (const row of rows) row.cells[column].dataset.column = head.textContent;
    // A third click restores the report's own order.
    head.onclick = () => {
      const order = { null: "ascending", ascending: "descending" }[head.ariaSort] ?? null;
      for (const other of heads) other.ariaSort = other === head ? order : null;
      const keys = rows.map((row) => keyed(row, column)), sign = order === "ascending" ? 1 : -1;
      if (order) keys.sort((a, b) => a.blank - b.blank || sign * ascending(a, b));
      body.append(...keys.map(({ row }) => row));
      table.parentElement.scrollTop = 0;
    };
  });

  let width;
  function fit() {
    if (width === (width = table.parentElement.offsetWidth)) return;
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > table.parentElement.clientWidth + 1);
  }
  fit();
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(table.parentElement);
}
