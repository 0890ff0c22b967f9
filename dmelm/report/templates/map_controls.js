// What each control does, and starting the map.

function redraw() {
  byId("tools").hidden = view().length > 2;
  for (const button of byId("tools").children) button.ariaPressed = button.dataset.tool === state.tool;
  describeRows();
  return drawPlot();
}

function refilter() {
  filterRows();
  return redraw();
}

// The chosen rows stay as they are.
function recolor() {
  showKey((field, code) => {
    toggleIsolation(field, code);
    refilter();
  });
  return redraw();
}

function chooseAllRows() {
  state.isolated = null;
  byId("search").value = "";
  filterRows();
}

function showOpeningView() {
  byId("level").selectedIndex = data.defaultLevel;
  byId("color").selectedIndex = openingColoring();
  byId("view").selectedIndex = data.opensFlat ? 1 : 0;
  state.tool = "pan";
  state.zoomRevision++;
  chooseAllRows();
  return recolor();
}

function select(event) {
  // Plotly also reports a mere click, and the removal of its outline.
  if (!event?.selections?.length) return;
  const points = event.points.filter((point) => point.curveNumber === SHOWN_TRACE);
  state.selected = new Set(points.map((point) => state.shown[point.pointNumber]));
  // Plotly has not finished with the drag yet.
  setTimeout(redraw);
}

function listenToPlot() {
  const pointer = { x: 0, y: 0 };
  const follow = (event) => Object.assign(pointer, { x: event.clientX, y: event.clientY });
  for (const type of ["pointermove", "pointerdown"]) plot.addEventListener(type, follow, true);
  const hideTooltip = () => (byId("tip").hidden = true);
  plot.on("plotly_hover", ({ points: [point] }) => {
    if (point.curveNumber === SHOWN_TRACE) showTooltip(state.shown[point.pointNumber], pointer);
  });
  plot.on("plotly_unhover", hideTooltip);
  addEventListener("scroll", hideTooltip);
  plot.on("plotly_selected", select);
}

function listenToControls() {
  byId("color").onchange = recolor;
  byId("level").onchange = () => {
    byId("color").selectedIndex = colorings.indexOf(byCluster);
    recolor();
  };
  byId("view").onchange = () => {
    state.zoomRevision++;
    redraw();
  };
  for (const button of byId("tools").children) {
    button.onclick = () => {
      state.tool = button.dataset.tool;
      redraw();
    };
  }
  let typing;
  byId("search").oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(refilter, 200);
  };
  byId("find").oninput = () => findClasses(byId("find").value);
  byId("clear").onclick = () => {
    chooseAllRows();
    redraw();
  };
  byId("reset").onclick = showOpeningView;
  byId("download").onclick = () => download(chosenRows(), fields());
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
}

async function start() {
  const fill = (name, titles) => byId(name).append(...titles.map((title) => element("option", {}, title)));
  const levelTitle = ({ sizes }, level) =>
    `${level}: ${commas(sizes.filter(Boolean).length)} clusters${level === data.defaultLevel ? " (default)" : ""}`;
  const viewTitle = (shown) => (shown.length > 2 ? "3-D" : shown.map((axis) => axes.indexOf(axis) + 1).join(" and "));
  fill("color", colorings.map(({ title }) => title));
  fill("level", levels.map(levelTitle));
  fill("view", views.map(viewTitle));
  byId("levels").hidden = levels.length < 2;
  byId("views").hidden = views.length < 2;
  byId("search").hidden = !columns.some((field) => field.labels || field.texts);
  document.getElementById("map").hidden = false;
  await showOpeningView();
  listenToPlot();
  listenToControls();
  plot.dataset.ready = true;
}

if (document.createElement("canvas").getContext("webgl")) start();
