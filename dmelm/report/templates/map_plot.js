// Drawing the rows with plotly: their colours, the axes and the names of classes.

const MAX_NAMES = 30;
const MAX_NAME_LETTERS = 24;
// The dimmed rows are the first trace, and the shown rows the second.
const SHOWN_TRACE = 1;
let nDrawings = 0;

function colorOf() {
  const { field, hasClasses } = coloring();
  const plain = themed("accent");
  if (!field) return () => plain;
  if (hasClasses) return (row) => field.colors[field.codes[row]];
  const [low, high] = field.limits;
  return (row) => {
    const value = field.number(row);
    const share = Math.min(Math.max((value - low) / (high - low || 1), 0), 1);
    return Number.isFinite(value) ? data.scale[Math.round(share * (data.scale.length - 1))] : data.missing;
  };
}

// Rows outside the selection stay in the trace, in grey, so that another lasso can reach them.
function shownColors() {
  const [color, grey] = [colorOf(), themed("rule")];
  return state.shown.map((row) => (state.selected?.has(row) === false ? grey : color(row)));
}

function trace(rows, color, hoverinfo) {
  const [x, y, z] = view().map((axis) => Float64Array.from(rows, axis.number));
  const size = Math.min(Math.max(420 / Math.sqrt(rows.length), 2), 7) * (z ? 0.7 : 1);
  return { type: z ? "scatter3d" : "scattergl", mode: "markers", x, y, z, hoverinfo, marker: { size, color } };
}

const lengthOf = ({ limits }) => limits[1] - limits[0];

// In true proportions, an axis that is far shorter than another would leave only a thin line.
function isToScale() {
  const lengths = view().map(lengthOf);
  return axes.length > 1 && Math.min(...lengths) * data.maxSideRatio > Math.max(...lengths);
}

// Plotly reads markup in its text, and mathematics between dollar signs.
function plotlyText(label) {
  const letters = [...readable(label)];
  const short = letters.length > MAX_NAME_LETTERS ? [...letters.slice(0, MAX_NAME_LETTERS - 1), "…"] : letters;
  return short.join("").replace(/[&<>$]/g, (sign) => `&#${sign.charCodeAt(0)};`);
}

// Return a name at the middle of each isolated class, or else of each big one that holds together.
function classNames() {
  const { field, hasClasses } = coloring();
  if (!hasClasses) return [];
  const isIsolated = state.isolated?.field === field;
  const members = field.labels.map(() => []);
  for (const row of state.shown) members[field.codes[row]].push(row);
  const median = (values) => Float64Array.from(values).sort()[values.length >> 1];
  return [...members.keys()]
    .filter((code) => members[code].length && field.labels[code])
    .sort((a, b) => field.sizes[b] - field.sizes[a])
    .slice(0, Math.min(MAX_NAMES, plot.clientWidth / 20))
    .flatMap((code) => {
      const values = view().map((axis) => members[code].map(axis.number));
      const [x, y, z] = values.map(median);
      // The class's half width, as a share of the picture's.
      const reach = median(values[0].map((value) => Math.abs(value - x))) / lengthOf(view()[0]);
      if (reach > 1 / 9 && !isIsolated) return [];
      // A name would hide a small group.
      const yshift = isIsolated || reach < 1 / 150 ? 14 : 0;
      const text = plotlyText(field.labels[code]);
      return [{ x, y, z, text, yshift, showarrow: false, bgcolor: themed("veil"), font: { size: 11 } }];
    });
}

function densityImages() {
  if (!data.density || view()[0] !== axes[0] || view()[1] !== axes[1]) return [];
  const [[left, right], [bottom, top]] = data.limits;
  const place = { xref: "x", yref: "y", x: left, y: top, sizex: right - left, sizey: top - bottom };
  return [{ source: data.density, layer: "below", sizing: "stretch", ...place }];
}

function layout() {
  const [xaxis, yaxis, zaxis] = view().map((axis) => ({
    title: { text: axis.name, standoff: 6 },
    showgrid: view().length > 2,
    gridcolor: themed("rule"),
    showbackground: false,
    showspikes: false,
    zeroline: false,
    automargin: true,
  }));
  const annotations = classNames();
  const common = {
    uirevision: state.zoomRevision,
    // Each drawing removes plotly's outline, which would catch the pointer and block hovering.
    selectionrevision: ++nDrawings,
    selections: [],
    showlegend: false,
    hovermode: "closest",
    margin: { l: 10, r: 10, t: 10, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: themed("ink"), family: "system-ui, sans-serif", size: 11 },
  };
  if (zaxis) {
    return { ...common, scene: { xaxis, yaxis, zaxis, annotations, aspectmode: isToScale() ? "data" : "cube" } };
  }
  yaxis.scaleanchor = isToScale() ? "x" : false;
  return { ...common, xaxis, yaxis, annotations, dragmode: state.tool, images: densityImages() };
}

function drawPlot() {
  const traces = [trace(state.dimmed, themed("rule"), "skip"), trace(state.shown, shownColors(), "none")];
  const config = { displayModeBar: false, showTips: false, scrollZoom: true, responsive: true };
  byId("stretched").hidden = axes.length < 2 || isToScale();
  return Plotly.react(plot, traces, layout(), config);
}
