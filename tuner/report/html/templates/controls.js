"use strict";

// Copy buttons, and tables that sort and filter.

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copy);
    getSelection().selectAllChildren(source);
    // Served over plain HTTP, a page has no clipboard object.
    const copied = await (navigator.clipboard?.writeText(source.textContent) ?? Promise.reject())
      .then(() => true, () => document.execCommand("copy"));
    button.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isNumber = heading.classList.contains("number");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const key = (row) => row.cells[heading.cellIndex].dataset.sort ?? row.cells[heading.cellIndex].textContent;
  const order = (a, b) => (isNumber ? a - b : a.localeCompare(b, undefined, { numeric: true }));
  const blanksLast = (a, b) => (a === "") - (b === "") || sign * order(a, b);
  body.append(...[...body.rows].sort((a, b) => blanksLast(key(a), key(b))));
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => sortBy(heading));
  // On a narrow screen a row is a card, and each figure in it needs its name.
  for (const row of heading.closest("table").tBodies[0].rows) {
    row.cells[heading.cellIndex].dataset.label = heading.textContent;
  }
}

for (const input of document.querySelectorAll("[data-filter]")) {
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of document.getElementById(input.dataset.filter).tBodies[0].rows) {
      row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
    }
  });
}
