
const MAX_SHORT_CELL_LENGTH = 28;
const getElement = id => document.getElementById(id);
const formatCount = count => count.toLocaleString("en");

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function toggleFigure(button) {
  const isLarge = button.classList.toggle("large");
  button.ariaExpanded = isLarge;
  // The close control follows the figure in the tab order.
  button.after(getElement("figure-bar"));
  getElement("figure-bar").hidden = !isLarge;
  const overflows = button.scrollWidth > button.clientWidth || button.scrollHeight > button.clientHeight;
  getElement("figure-hint").textContent = overflows ? "Scroll to see the rest" : "";
  button.focus();
}

function closeFigure() {
  const button = document.querySelector(".zoom.large");
  if (button) toggleFigure(button);
}

// The script element holds the data of `create_paged_table_item`.
function initializeTable(script) {
  const { texts, rows, rowCount, pageSize, linkColumn, links } = JSON.parse(script.textContent);
  const figure = script.parentElement;
  const filter = figure.querySelector(".row-filter");
  const moreButton = figure.querySelector(".more-rows");
  const numericMask = [...figure.querySelectorAll("th")].map(heading => heading.classList.contains("number"));
  const wordLists = texts.map(splitWords);
  let rowLimit = pageSize;

  function createRow(rowIndex) {
    const cells = rows[rowIndex].map((textIndex, column) => {
      const text = texts[textIndex];
      const className = (text.length > MAX_SHORT_CELL_LENGTH ? "long" : "short") + (numericMask[column] ? " number" : "");
      const link = column === linkColumn && createElement("button", { className: "face-link", title: "See the faces" }, text || "see faces");
      return createElement("td", { className }, link || text);
    });
    return createElement("tr", links[rowIndex] && { onclick: () => showCells(links[rowIndex]) }, ...cells);
  }

  function renderRows() {
    // A term matches the start of a word, so that "male" does not match "female". Han text has no word boundaries.
    const matchesTerm = (word, term) => /\p{Script=Han}/u.test(term) ? word.includes(term) : word.startsWith(term);
    const masks = splitWords(filter?.value ?? "").map(term => wordLists.map(words => words.some(word => matchesTerm(word, term))));
    const matches = [...rows.keys()].filter(index => masks.every(mask => rows[index].some(textIndex => mask[textIndex])));
    figure.querySelector("tbody").replaceChildren(...matches.slice(0, rowLimit).map(createRow));
    if (!filter) return;
    moreButton.hidden = matches.length <= rowLimit;
    figure.querySelector(".row-count").textContent =
      `Showing ${formatCount(Math.min(rowLimit, matches.length))} of ${formatCount(matches.length)}${masks.length ? " matching" : ""} rows.`
      + (rows.length < rowCount ? ` This page holds the first ${formatCount(rows.length)} of ${formatCount(rowCount)}.` : "");
  }

  if (filter) {
    filter.oninput = () => { rowLimit = pageSize; renderRows(); };
    moreButton.onclick = () => { rowLimit *= 3; renderRows(); };
  }
  renderRows();
}

function splitWords(text) {
  return text.toLowerCase().match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
}

for (const button of document.querySelectorAll(".zoom")) button.onclick = () => toggleFigure(button);
getElement("close-figure").onclick = closeFigure;
addEventListener("keydown", event => event.key === "Escape" && closeFigure());
document.querySelectorAll(".table > script").forEach(initializeTable);
const resizeObserver = new ResizeObserver(entries => entries.forEach(({ target }) => {
  const container = target.closest(".scroll-container");
  container.previousElementSibling.hidden = container.scrollWidth <= container.clientWidth + 1;
}));
for (const element of document.querySelectorAll(".scroll-container, .scroll-container > table")) resizeObserver.observe(element);
