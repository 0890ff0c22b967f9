// What the reader has chosen: the colours, the level, the view and the rows.

const state = {
  // The field whose classes are isolated, with their codes in the order of clicking, or null.
  isolated: null,
  // The rows that isolating and searching leave, the others, and the set that a lasso or box holds.
  shown: allRows,
  dimmed: [],
  selected: null,
  tool: "pan",
  // Plotly keeps the zoom for as long as this stays the same.
  zoomRevision: 1,
};

const clusters = () => levels[byId("level").selectedIndex];
const fields = () => [rowNumber, ...(levels.length ? [clusters()] : []), ...columns, ...trust, ...axes];

function coloringsOf(field) {
  const ways = [];
  if (field.codes) ways.push({ title: field.name, field, hasClasses: true });
  if (field.number) ways.push({ title: field.name, field });
  if (field.prefersScale) ways.reverse();
  if (ways.length > 1) ways[1].title += ways[1].hasClasses ? ", as classes" : ", on a scale";
  return ways;
}

// The clusters come first, and follow the chosen level.
const byCluster = { title: "cluster", hasClasses: true, get field() { return clusters(); } };
const colorings = [
  ...(levels.length ? [byCluster] : []),
  ...[...columns, ...trust, ...axes].flatMap(coloringsOf),
  { title: "none" },
];
const coloring = () => colorings[byId("color").selectedIndex];

function openingColoring() {
  const asked = colorings.findIndex(({ field }) => columns.includes(field) && field.name === data.color);
  if (asked >= 0) return asked;
  return levels.length ? 0 : colorings.length - 1;
}

const views = {
  1: [[axes[0], rowNumber]],
  2: [axes],
  3: [axes, axes.slice(0, 2), [axes[0], axes[2]], axes.slice(1)],
}[axes.length];
const view = () => views[byId("view").selectedIndex];

function toggleIsolation(field, code) {
  const codes = state.isolated?.field === field ? state.isolated.codes : new Set();
  if (!codes.delete(code)) codes.add(code);
  state.isolated = codes.size ? { field, codes } : null;
}

// Apply the isolated classes and the search, which ends any selection.
function filterRows() {
  const { isolated } = state;
  const matches = byId("search").value ? matcher(byId("search").value) : () => true;
  Object.assign(state, { shown: [], dimmed: [], selected: null });
  for (const row of allRows) {
    const isShown = (!isolated || isolated.codes.has(isolated.field.codes[row])) && matches(row);
    (isShown ? state.shown : state.dimmed).push(row);
  }
}

const chosenRows = () => (state.selected ? [...state.selected] : state.shown);
const isOnlyIsolated = () => Boolean(state.isolated) && !state.selected && !byId("search").value;
