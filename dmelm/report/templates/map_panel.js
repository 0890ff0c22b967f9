// The text around the picture: the count, the colours' key, the markers and the tooltip.

const MARKERS_IN_LIST = 3;

function countText() {
  const rows = chosenRows();
  let exact = rows.length === allRows.length ? data.nRows : null;
  if (isOnlyIsolated()) {
    const { field, codes } = state.isolated;
    exact = [...codes].reduce((sum, code) => sum + field.sizes[code], 0);
  }
  const total = exact ?? Math.round(rows.reduce((sum, row) => sum + weights[row], 0));
  const isEstimate = exact === null && total > rows.length;
  let text = isEstimate ? `About ${commas(total.toPrecision(3))}` : commas(total);
  text += total === 1 ? " row" : " rows";
  if (state.selected) text += " selected";
  if (total > rows.length) text += `, of which ${commas(rows.length)} are drawn`;
  if (!isSampled || !byId("search").value) return `${text}.`;
  const searched = `Only the ${commas(allRows.length)} drawn rows of ${commas(data.nRows)} were searched.`;
  return `${rows.length ? text : "No match"}. ${searched}`;
}

function classButton(field, code, onToggle) {
  const swatch = element("i");
  swatch.style.background = field.colors[code];
  const name = element("span", {}, field.labels[code] || "(none)");
  const button = element("button", { value: code }, swatch, name, element("small", {}, commas(field.sizes[code])));
  const markers = (field.contrasts?.[code] ?? []).slice(0, MARKERS_IN_LIST);
  const names = markers.map(({ column, is_higher }) => (is_higher ? column : `low ${column}`));
  if (names.length) button.append(element("em", { ariaHidden: "true" }, names.join(", ")));
  button.onclick = () => onToggle(field, code);
  return button;
}

// List the classes that the map is coloured by, or show its scale.
function showKey(onToggle) {
  const { field, hasClasses } = coloring();
  const codes = hasClasses ? [...field.labels.keys()].filter((code) => field.sizes[code]) : [];
  byId("classes").replaceChildren(...codes.map((code) => classButton(field, code, onToggle)));
  byId("find").value = "";
  byId("find").hidden = codes.length <= 10;
  byId("scale").hidden = !field || Boolean(hasClasses);
  const [bar, low, high, note] = byId("scale").children;
  bar.style.background = `linear-gradient(to right, ${data.scale})`;
  [low.textContent, high.textContent] = field?.ends ?? ["", ""];
  note.textContent = field?.note ?? "";
}

function findClasses(query) {
  for (const button of byId("classes").children) {
    const texts = [...button.querySelectorAll("span, em")].map((part) => folded(part.textContent));
    button.hidden = !texts.some((text) => text.includes(folded(query)));
  }
}

// Return the class to describe: the last one isolated, or the commonest among the chosen rows.
// The page has no input values of single rows, so it cannot describe just any set of them.
function describedClass() {
  if (isOnlyIsolated()) {
    return { field: state.isolated.field, code: [...state.isolated.codes].at(-1) };
  }
  const rows = chosenRows();
  const field = [coloring().field, clusters(), ...columns].find((field) => field?.contrasts);
  if (!field || !rows.length || rows.length === allRows.length) return null;
  return { field, ...commonestClass(field, rows) };
}

function contrastRow({ column, mean, other_mean, effect }) {
  const means = [mean, other_mean].map((value) => (value === null ? "rare" : String(value)));
  const cells = [...means, effect?.toFixed(1) ?? ""].map((text) => element("td", { className: "number" }, text));
  return element("tr", {}, element("td", {}, column), ...cells);
}

function showMarkers() {
  const described = data.units ? describedClass() : null;
  byId("markers").hidden = !described;
  if (!described) return;
  const { field, code, share } = described;
  const contrasts = field.contrasts?.[code];
  const name = element("bdi", {}, `${field.name} ${field.labels[code] || "(none)"}`);
  const size = commas(field.sizes[code]);
  const words = share
    ? [`${Math.round(100 * share)}% of these rows are in `, name, `. The table is for all ${size} of its rows.`]
    : [name, `: ${size} ${size === "1" ? "row" : "rows"}.`];
  byId("group").replaceChildren(...words);
  byId("contrast").hidden = !contrasts?.length;
  byId("contrast").tBodies[0].replaceChildren(...(contrasts ?? []).map(contrastRow));
  byId("units").textContent = markersNote(field, contrasts);
}

function markersNote(field, contrasts) {
  if (!field.contrasts) return "There are no means, since so many groups and columns would take too much memory.";
  if (!contrasts) return `Means are shown only if a group and the rest each have ${data.minGroupRows} rows.`;
  return contrasts.length ? data.units : "No column can be shown to set it apart.";
}

function describeRows() {
  const { isolated } = state;
  for (const button of byId("classes").children) {
    button.ariaPressed = isolated?.field === coloring().field && isolated.codes.has(+button.value);
  }
  byId("count").textContent = countText();
  byId("download").disabled = !chosenRows().length;
  byId("clear").hidden = !(isolated || state.selected || byId("search").value);
  showMarkers();
}

// Show a row's fields beside the pointer, and always within the window.
function showTooltip(row, pointer) {
  const tip = byId("tip");
  tip.replaceChildren(...fields().flatMap((field) => [element("dt", {}, field.name), element("dd", {}, field.text(row))]));
  tip.hidden = false;
  const beside = (at, size, room) => Math.max(at + 14 + size < room ? at + 14 : at - 14 - size, 2);
  tip.style.left = `${beside(pointer.x, tip.offsetWidth, document.documentElement.clientWidth)}px`;
  tip.style.top = `${beside(pointer.y, tip.offsetHeight, innerHeight)}px`;
}
