// A table with a row for each fault or scenario may have thousands. It shows its first rows, and finds the others.

const MORE_ROWS = 100;

function makeSearchable(figure) {
  const rows = [...figure.querySelectorAll("tbody tr")];
  let limit = rows.findIndex((row) => row.hidden);
  const search = element("input", { type: "search", placeholder: "find a name", "aria-label": "find a name" });
  const count = element("output", {});
  const more = button("Show more", () => {
    limit += MORE_ROWS;
    show();
  });

  function show() {
    const text = search.value.trim().toLowerCase();
    const found = rows.filter((row) => row.cells[0].textContent.toLowerCase().includes(text));
    const shown = new Set(found.slice(0, limit));
    for (const row of rows) row.hidden = !shown.has(row);
    count.textContent = `${number(shown.size)} of ${number(found.length)}`;
    more.hidden = shown.size === found.length;
  }

  search.addEventListener("input", show);
  figure.querySelector("figcaption").append(search);
  figure.append(element("footer", {}, count, more));
  show();
}

for (const figure of document.querySelectorAll(".scores:has(tr[hidden])")) makeSearchable(figure);
