// Folding, sorting and search. Without a script, every table is still whole and worst first.

// A list is folded by the script, so that it is open without one. Paper always has it open.
for (const list of document.querySelectorAll(".folds")) {
  const button = document.createElement("button");
  button.className = "unfold";
  button.textContent = list.dataset.label;
  button.onclick = () => (button.ariaExpanded = !list.classList.toggle("folded"));
  list.before(button);
  button.click();
}

for (const box of document.querySelectorAll(".table")) {
  const body = box.querySelector("tbody");
  const rows = [...body.rows];
  const headings = [...box.querySelectorAll("th:not(.line)")];

  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    // A browser repeats no button on later sheets, so paper gets the plain heading.
    const plain = document.createElement("span");
    plain.className = "on-paper";
    plain.textContent = button.textContent = heading.textContent;
    heading.replaceChildren(button, plain);
    button.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const compare = (a, b) => {
        if (!heading.matches(".number")) {
          return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
        }
        // Undefined values stay last, whichever way the others go.
        const [x, y] = [a.dataset.order, b.dataset.order];
        return (x === undefined) - (y === undefined) || sign * (x - y) || 0;
      };
      body.append(...rows.toSorted((a, b) => compare(a.cells[column], b.cells[column])));
    };
  });

  const search = box.querySelector(".search");
  if (search) {
    search.hidden = false;
    search.oninput = ({ target }) => {
      const query = target.value;
      const matchesQuery = (cell) => !cell.matches(".number") && hasText(cell.textContent, query);
      rows.forEach((row) => (row.hidden = ![...row.cells].some(matchesQuery)));
      const shown = rows.filter((row) => !row.hidden).length;
      const summary = `Showing ${shown} of ${rows.length} rows: those with “${target.value}”.`;
      box.querySelector(".filter").textContent = query ? summary : "";
    };
  }

  const scrolls = box.querySelector(".scrolls");
  const updateScrollHint = () => (box.querySelector(".wider").hidden = scrolls.scrollWidth <= scrolls.clientWidth + 1);
  new ResizeObserver(updateScrollHint).observe(scrolls);
}
