// The map and its controls. Users' text enters the page only as textContent, or escaped for plotly.

const MAX_LABELS = 30;
const MAX_CONTRASTS = 8;
const byId = (name) => document.getElementById(`map-${name}`);
const plot = byId("plot");
const commas = (count) => Math.round(count).toLocaleString("en");
const themed = (name) => getComputedStyle(plot).getPropertyValue(`--${name}`).trim();

// Control characters are invisible, and those that change direction would reorder the text beside.
const CONTROLS = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
function readable(text) {
  return text.replace(CONTROLS, (sign) => {
    const digits = sign.charCodeAt(0).toString(16).padStart(2, "0");
    return `\\${digits.length > 2 ? "u" : "x"}${digits}`;
  });
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.map((child) => (typeof child === "string" ? readable(child) : child)));
  return made;
}

const asClasses = (field) => ({ title: field.name, field, hasClasses: true });
const asScale = (field) => ({ title: field.codes ? `${field.name}, on a scale` : field.name, field });
const colorings = [
  ...kept.flatMap((field) => {
    const ways = [field.codes && asClasses(field), field.isNumber && asScale(field)].filter(Boolean);
    return field.prefersScale ? ways.reverse() : ways;
  }),
  ...[...trust, ...axes].map(asScale),
  { title: "none" },
];
const pairs = { 1: [[axes[0], rowNumber]], 2: [axes], 3: [axes, axes.slice(0, 2), [axes[0], axes[2]], axes.slice(1)] };
const views = pairs[axes.length];

const state = { isolated: new Set(), shown: allRows, selected: null, tool: "pan", revision: 1, redraws: 0 };
const coloring = () => colorings[byId("color").selectedIndex];
const view = () => views[byId("view").selectedIndex];

function colorsOf(rows) {
  const { field, hasClasses } = coloring();
  if (!field) return themed("accent");
  if (hasClasses) return rows.map((row) => field.colors[field.codes[row]]);
  const [low, high] = field.limits;
  return rows.map((row) => {
    const value = field.number(row);
    const share = Math.min(Math.max((value - low) / (high - low || 1), 0), 1);
    return Number.isFinite(value) ? data.scale[Math.round(share * (data.scale.length - 1))] : data.missing;
  });
}

function trace(rows, color, hoverinfo) {
  const [x, y, z] = view().map((axis) => Float64Array.from(rows, axis.number));
  const size = Math.min(Math.max(420 / Math.sqrt(rows.length), 2), 7) * (z ? 0.7 : 1);
  return { type: z ? "scatter3d" : "scattergl", mode: "markers", x, y, z, hoverinfo, marker: { size, color } };
}

// Return a name at the middle of each isolated class, or else of each big one that holds together.
function classLabels() {
  const { field, hasClasses } = coloring();
  if (!hasClasses) return [];
  const members = field.labels.map(() => []);
  for (const row of state.shown) members[field.codes[row]].push(row);
  const median = (values) => Float64Array.from(values).sort()[values.length >> 1];
  const width = Math.max(...view().map(({ limits }) => (limits ? limits[1] - limits[0] : 0)));
  const room = Math.min(MAX_LABELS, plot.clientWidth / 30);
  return [...members.keys()]
    .filter((code) => members[code].length && field.labels[code])
    .sort((a, b) => field.sizes[b] - field.sizes[a])
    .slice(0, room)
    .flatMap((code) => {
      const [x, y, z] = view().map((axis) => median(members[code].map(axis.number)));
      const reach = median(members[code].map((row) => Math.abs(view()[0].number(row) - x)));
      if (reach > width / 9 && !state.isolated.size) return [];
      const name = [...readable(field.labels[code])];
      const short = name.length > 24 ? `${name.slice(0, 23).join("")}…` : name.join("");
      const text = short.replace(/[&<>$]/g, (sign) => `&#${sign.charCodeAt(0)};`);
      // A name would hide a small group.
      const yshift = state.isolated.size || reach < width / 150 ? 14 : 0;
      return [{ x, y, z, text, yshift, showarrow: false, bgcolor: themed("veil"), font: { size: 11 } }];
    });
}

function layout() {
  const [xaxis, yaxis, zaxis] = view().map((axis) => ({
    title: { text: axis.name },
    showgrid: view().length > 2,
    gridcolor: themed("rule"),
    showbackground: false,
    showspikes: false,
    zeroline: false,
    automargin: true,
  }));
  const [[left, right], [bottom, top]] = data.limits;
  const density = { source: data.density, xref: "x", yref: "y", x: left, y: top, layer: "below", sizing: "stretch" };
  const hasDensity = data.density && view()[0] === axes[0] && view()[1] === axes[1];
  const flat = {
    xaxis,
    yaxis: { ...yaxis, scaleanchor: axes.length > 1 && "x" },
    dragmode: state.tool,
    images: hasDensity ? [{ ...density, sizex: right - left, sizey: top - bottom }] : [],
    annotations: classLabels(),
  };
  return {
    ...(zaxis ? { scene: { xaxis, yaxis, zaxis, aspectmode: "data", annotations: flat.annotations } } : flat),
    // The zoom lasts until a reset, and a selection until the next drawing.
    uirevision: state.revision,
    selectionrevision: ++state.redraws,
    selections: [],
    showlegend: false,
    hovermode: "closest",
    margin: { l: 10, r: 10, t: 10, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: themed("ink"), family: "system-ui, sans-serif", size: 11 },
  };
}

function describeRows() {
  const rows = state.selected ?? state.shown;
  const isAll = rows.length === allRows.length;
  const { field } = coloring();
  const isExact = !state.selected && !byId("search").value && state.isolated.size;
  const exact = isAll ? data.nRows : isExact && [...state.isolated].reduce((sum, code) => sum + field.sizes[code], 0);
  const total = Math.round(exact || rows.reduce((sum, row) => sum + weights[row], 0));
  const drawn = total > rows.length ? `, of which ${commas(rows.length)} are drawn` : "";
  const about = drawn && !exact ? "About " : "";
  const count = `${commas(about ? total.toPrecision(3) : total)} row${total === 1 ? "" : "s"}`;
  byId("count").textContent = `${about}${count}${state.selected ? " selected" : ""}${drawn}.`;
  byId("download").disabled = !rows.length;
  const found = isAll ? [] : contrasts(rows).slice(0, MAX_CONTRASTS);
  const cell = (value) => element("td", { className: "number" }, value);
  byId("contrast").hidden = !found.length;
  byId("contrast").tBodies[0].replaceChildren(
    ...found.map(({ name, means, effect }) =>
      element("tr", {}, element("td", {}, name), ...means.map((mean) => cell(rounded(mean, 3))), cell(effect.toFixed(1))),
    ),
  );
}

async function draw() {
  const { field } = coloring();
  const matches = byId("search").value ? matcher(byId("search").value) : () => true;
  const [dimmed, shown] = [[], []];
  for (const row of allRows) {
    const isShown = (!state.isolated.size || state.isolated.has(field.codes[row])) && matches(row);
    (isShown ? shown : dimmed).push(row);
  }
  Object.assign(state, { shown, selected: null });
  byId("tools").hidden = view().length > 2;
  describeRows();
  const traces = [trace(dimmed, themed("rule"), "skip"), trace(shown, colorsOf(shown), "none")];
  const config = { displayModeBar: false, showTips: false, scrollZoom: true, responsive: true };
  await Plotly.react(plot, traces, layout(), config);
}

function classButton(field, code) {
  const swatch = element("i");
  swatch.style.background = field.colors[code];
  const name = element("span", {}, field.labels[code] || "(none)");
  const button = element("button", {}, swatch, name, element("small", {}, commas(field.sizes[code])));
  button.onclick = () => {
    button.ariaPressed = !state.isolated.delete(code) && Boolean(state.isolated.add(code));
    draw();
  };
  return button;
}

function recolor() {
  const { field, hasClasses } = coloring();
  state.isolated.clear();
  byId("find").value = "";
  byId("find").hidden = !hasClasses || field.labels.length <= 10;
  byId("scale").hidden = !field || hasClasses;
  byId("classes").replaceChildren(...(hasClasses ? field.labels.map((_, code) => classButton(field, code)) : []));
  const [bar, ...ends] = byId("scale").children;
  bar.style.background = `linear-gradient(to right, ${data.scale})`;
  ends.forEach((end, at) => (end.textContent = rounded(field?.limits?.[at], 3)));
  return draw();
}

function showRow({ points: [point] }) {
  const tip = byId("tip");
  const row = state.shown[point.pointNumber];
  tip.hidden = point.curveNumber !== 1;
  if (tip.hidden) return;
  tip.replaceChildren(...fields.flatMap((field) => [element("dt", {}, field.name), element("dd", {}, field.text(row))]));
  // It keeps to the corner away from the row.
  const [isLeft, isTop] = [point.bbox.x0 < plot.clientWidth / 2, point.bbox.y0 < plot.clientHeight / 2];
  tip.style.inset = [!isTop, isLeft, isTop, !isLeft].map((isSet) => (isSet ? "6px" : "auto")).join(" ");
}

function select(event) {
  const points = event?.points.filter((point) => point.curveNumber === 1);
  state.selected = event?.selections?.length ? points.map((point) => state.shown[point.pointNumber]) : null;
  describeRows();
}

function useTool(tool) {
  state.tool = tool;
  for (const button of byId("tools").children) button.ariaPressed = button.dataset.tool === tool;
  Plotly.relayout(plot, { dragmode: tool });
}

async function start() {
  byId("color").append(...colorings.map(({ title }) => element("option", {}, title)));
  const first = colorings.findIndex(({ field }) => kept.includes(field) && field.name === data.color);
  byId("color").selectedIndex = first < 0 ? colorings.length - 1 : first;
  const title = (shown) => (shown.length > 2 ? "3-D" : shown.map((axis) => axes.indexOf(axis) + 1).join(" and "));
  byId("view").append(...views.map((shown) => element("option", {}, title(shown))));
  byId("views").hidden = views.length < 2;
  byId("search").hidden = !kept.some((field) => field.labels || field.texts);
  document.getElementById("map").hidden = false;
  await recolor();

  plot.on("plotly_hover", showRow);
  plot.on("plotly_unhover", () => (byId("tip").hidden = true));
  plot.on("plotly_selected", select);
  plot.on("plotly_deselect", select);
  byId("color").onchange = recolor;
  byId("view").onchange = () => (state.revision++, draw());
  byId("reset").onclick = () => (state.revision++, (byId("search").value = ""), recolor());
  for (const button of byId("tools").children) button.onclick = () => useTool(button.dataset.tool);
  let typing;
  byId("search").oninput = () => (clearTimeout(typing), (typing = setTimeout(draw, 200)));
  byId("find").oninput = ({ target }) => {
    for (const button of byId("classes").children) {
      button.hidden = !folded(button.children[1].textContent).includes(folded(target.value));
    }
  };
  byId("download").onclick = () => {
    const href = URL.createObjectURL(asCsv(state.selected ?? state.shown));
    element("a", { href, download: "rows.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  plot.dataset.ready = true;
}

if (document.createElement("canvas").getContext("webgl")) start();
