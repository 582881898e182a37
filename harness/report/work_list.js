// Sorting and filtering work on arrays of row indices, and only one page of rows is in the document.
const PAGE_SIZE = 500;
const TEXT_KINDS = new Set(["name", "text", "reasons", "caution"]);

const getElement = (id) => document.getElementById(id);
const { columns, trends } = JSON.parse(getElement("data").textContent);
const allRows = Array.from(columns[0].values.keys());
const probabilityColumn = columns.find((column) => column.kind === "probability");
const textColumns = columns.filter((column) => TEXT_KINDS.has(column.kind));
const collator = new Intl.Collator("en", { numeric: true });
const smallNumberFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const largeNumberFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const menus = new Map();
const state = { sortIndex: 0, isDescending: false, sortedRows: allRows, matchingRows: allRows, start: 0 };

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function formatNumber(value) {
  if (value === null) return "?";
  return (Math.abs(value) < 1000 ? smallNumberFormat : largeNumberFormat).format(value);
}

function formatProbability(value) {
  if (value === null) return "?";
  if (value < 0.001) return "<0.1%";
  return value > 0.99 ? ">99%" : `${(100 * value).toFixed(value < 0.0995 ? 1 : 0)}%`;
}

function formatCell(column, row) {
  const value = column.values[row];
  if (TEXT_KINDS.has(column.kind)) return value ?? "";
  if (column.kind === "probability") return formatProbability(value);
  if (column.kind === "rank") return largeNumberFormat.format(value);
  if (column.kind !== "interval" || value === null) return formatNumber(value);
  return `${formatNumber(value)} to ${formatNumber(column.upper[row])}`;
}

function createCell(column, row) {
  const cell = createElement("td", { className: column.kind, textContent: formatCell(column, row) });
  cell.dataset.heading = column.heading;
  if (column.kind === "probability") cell.style.setProperty("--fraction", `${100 * column.values[row]}%`);
  const rank = columns[0].values[row];
  if (column.kind === "reasons" && trends.includes(rank)) {
    cell.append(" ", createElement("a", { href: `#trend-${rank}` }, "trend"));
  }
  return cell;
}

function renderPage(start) {
  const { matchingRows } = state;
  const rows = matchingRows.slice(start, start + PAGE_SIZE);
  state.start = start;
  getElement("work-list").tBodies[0].replaceChildren(
    ...rows.map((row) => createElement("tr", {}, ...columns.map((column) => createCell(column, row)))),
  );
  const counts = [start + 1, start + rows.length, matchingRows.length, allRows.length];
  const [first, last, matching, total] = counts.map(largeNumberFormat.format);
  const scope = matching === total ? `${total} units` : `${matching} that match, of ${total} units`;
  getElement("count").textContent = rows.length ? `${first} to ${last} of ${scope}` : `None of ${total} units matches`;
  getElement("previous").disabled = start === 0;
  getElement("next").disabled = start + PAGE_SIZE >= matchingRows.length;
  getElement("previous").hidden = getElement("next").hidden = matchingRows.length <= PAGE_SIZE;
  getElement("table-frame").scrollTop = 0;
}

let searchTexts;
function applyFilters() {
  const words = getElement("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length) {
    searchTexts ??= allRows.map((row) => textColumns.map((column) => column.values[row]).join("\n").toLowerCase());
  }
  const minimum = Number(getElement("minimum").value) / 100;
  const selections = [...menus].filter(([, menu]) => menu.selectedIndex > 0).map(([column, menu]) => [column, menu.value]);
  state.matchingRows = state.sortedRows.filter(
    (row) =>
      // An unknown probability is not a low one, so its unit stays.
      (probabilityColumn.values[row] ?? 1) >= minimum &&
      selections.every(([column, value]) => column.values[row] === value) &&
      words.every((word) => searchTexts[row].includes(word)),
  );
  renderPage(0);
}

// Returns a number for each row, or null for an empty cell. Text is collated once for each distinct value.
function getSortKeys(column) {
  if (!TEXT_KINDS.has(column.kind)) return column.values;
  if (!column.sortKeys) {
    const indices = new Map(listDistinctValues(column).map((value, index) => [value, index]));
    column.sortKeys = column.values.map((value) => indices.get(value) ?? null);
  }
  return column.sortKeys;
}

function listDistinctValues(column) {
  return [...new Set(column.values)].filter(Boolean).sort(collator.compare);
}

function sortRows(sortIndex, isDescending = columns[sortIndex].kind === "probability") {
  const keys = getSortKeys(columns[sortIndex]);
  const sign = isDescending ? -1 : 1;
  // Empty cells are last in both directions, and ties keep the order of their ranks.
  const compareRows = (left, right) => (keys[left] === null) - (keys[right] === null) || sign * (keys[left] - keys[right]);
  Object.assign(state, { sortIndex, isDescending, sortedRows: allRows.toSorted(compareRows) });
  getElement("sort").selectedIndex = sortIndex;
  for (const [index, heading] of [...getElement("work-list").tHead.rows[0].cells].entries()) {
    heading.ariaSort = index !== sortIndex ? null : isDescending ? "descending" : "ascending";
  }
  applyFilters();
}

for (const [index, column] of columns.entries()) {
  const onclick = () => sortRows(index, index === state.sortIndex ? !state.isDescending : undefined);
  const button = createElement("button", { type: "button", onclick }, column.heading);
  getElement("work-list").tHead.rows[0].append(createElement("th", { scope: "col", className: column.kind }, button));
  getElement("sort").add(new Option(column.heading));
  if (column.filter) {
    const options = listDistinctValues(column).map((value) => new Option(value, value));
    menus.set(column, createElement("select", { name: column.filter, onchange: applyFilters }, new Option("All"), ...options));
    getElement("minimum-label").before(createElement("label", {}, column.filter, menus.get(column)));
  }
}
getElement("minimum-label").firstChild.textContent = `${probabilityColumn.heading}, at least (%)`;
getElement("filters").onsubmit = (event) => event.preventDefault();
getElement("search").oninput = getElement("minimum").oninput = applyFilters;
getElement("sort").onchange = (event) => sortRows(event.target.selectedIndex);
getElement("previous").onclick = () => renderPage(state.start - PAGE_SIZE);
getElement("next").onclick = () => renderPage(state.start + PAGE_SIZE);
getElement("units").hidden = false;
sortRows(0);
