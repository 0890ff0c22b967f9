"""The additive layer's effects, as a curve for each number and as bars for labels and words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.calendar import DAYS, PARTS
from dmelm.kernels.preprocessing.dates import DAY, Dates
from dmelm.kernels.tables.additive.layer import Effect
from dmelm.kernels.tables.variables import NUMBER, WORDS, Variable
from dmelm.kernels.wording import readable_number
from dmelm.report.charts import Chart, ChartAxis, ChartLine
from dmelm.report.colors import MISSING, PLAIN, class_colors

# More than these cannot be taken in at a glance.
MAX_PANELS, MAX_BARS, MAX_CLASS_LINES = 18, 10, 4
# This share of the rows at each end is not drawn, since a long tail would squeeze the rest.
TAIL_SHARE = 0.005
# The ticks of an axis of factors, from 1 outwards.
SMALL_FACTORS = (0.99, 0.98, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3, 0.2, 0.1, 0.01, 0.001)
LARGE_FACTORS = (1.01, 1.02, 1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 100, 1000)
N_NAMED_TICKS = 3


@dataclass(frozen=True)
class Scale:
    """How effects are shown: as factors, or as amounts. `classes` name several scores."""

    title: str
    is_factor: bool
    classes: Sequence[str] = ()

    def shown(self, effect: float) -> str:
        if self.is_factor:
            return f"\N{MULTIPLICATION SIGN}{readable_number(np.exp(min(effect, 700)), 3)}"
        return ("+" if effect > 0 else "") + readable_number(effect, 3)


@dataclass(frozen=True)
class Bar:
    """A label's effect, on the class `target` if there are many."""

    label: str
    effect: float
    target: str = ""


@dataclass(frozen=True)
class Panel:
    title: str
    chart: Chart | None = None
    bars: Sequence[Bar] = ()
    remark: str = ""


@dataclass(frozen=True)
class EffectPictures:
    """The largest effects on one scale, whose longest bar is `limit`. `n_more` are not drawn."""

    scale: Scale
    panels: Sequence[Panel]
    limit: float
    n_more: int


def effect_pictures(
    effects: Sequence[tuple[Variable, Effect]], scale: Scale, dates: Mapping[str, Dates]
) -> EffectPictures:
    """Return a panel for each of the largest effects, which are in the units of `scale`."""
    ranked = sorted(effects, key=lambda pair: -float(_sizes(pair[1]).sum()))
    panels = [_panel(*pair, scale, dates.get(pair[0].column)) for pair in ranked[:MAX_PANELS]]
    lines = [line.points[:, 1] for panel in panels if panel.chart for line in panel.chart.lines]
    y_axis = _effect_axis(np.concatenate([[0], *lines]), scale)
    panels = [
        replace(panel, chart=replace(panel.chart, y=y_axis)) if panel.chart else panel
        for panel in panels
    ]
    limit = max((abs(bar.effect) for panel in panels for bar in panel.bars), default=0) or 1
    return EffectPictures(scale, panels, limit, len(ranked) - len(panels))


def _sizes(effect: Effect) -> Array:
    """Return what each point adds to the variance of each score."""
    return np.asarray(effect.shares[:, None] * effect.heights**2)


def _panel(variable: Variable, effect: Effect, scale: Scale, dates: Dates | None) -> Panel:
    part = variable.name.removeprefix(f"{variable.column}:")
    has_part = part != variable.name
    title = f"{variable.column}: {part}" if has_part else variable.name
    if variable.kind == NUMBER:
        panel = _number_panel(title, effect, scale)
        if panel.chart and dates and not has_part:
            return replace(panel, chart=replace(panel.chart, x=_date_axis(panel.chart.x, dates)))
        if panel.chart and dates and part == "time of year":
            return replace(panel, chart=_with_named_ticks(panel.chart, DAYS))
        return panel
    if dates and part in PARTS:
        return _calendar_panel(title, variable.labels, effect, scale)
    return _label_panel(title, variable, effect, scale)


def _number_panel(title: str, effect: Effect, scale: Scale) -> Panel:
    is_gap, remarks = np.isnan(effect.points), []
    for heights in effect.heights[is_gap]:
        bar = _bar("", heights, scale)
        remarks.append(
            f"A gap: {scale.shown(bar.effect)}" + (f" for {bar.target}." if bar.target else ".")
        )
    places = np.flatnonzero(~is_gap & (effect.shares > 0))
    if not len(places):
        return Panel(title, remark=" ".join(remarks))
    places = places[np.argsort(effect.points[places], kind="stable")]
    reached = np.cumsum(effect.shares[places]) / effect.shares[places].sum()
    first, last = np.searchsorted(reached, [TAIL_SHARE, 1 - TAIL_SHARE])
    places = places[first : last + 1] if last > first else places
    knots, repeats = places[effect.is_knot[places]], places[~effect.is_knot[places]]
    if len(knots) < 2 or len(places) == 2:
        return Panel(title, _chart(effect, [(places, "marked")], scale), remark=" ".join(remarks))
    chart = _chart(effect, [(knots, "plain"), (repeats, "dots")], scale)
    return Panel(title, chart, remark=" ".join(remarks))


def _calendar_panel(title: str, labels: Sequence[str], effect: Effect, scale: Scale) -> Panel:
    places = np.flatnonzero(effect.shares > 0)
    if len(places) <= MAX_BARS:
        return Panel(
            title, bars=[_bar(labels[at], effect.heights[at], scale) for at in places.tolist()]
        )
    return Panel(title, _with_named_ticks(_chart(effect, [(places, "plain")], scale), labels))


def _with_named_ticks(chart: Chart, labels: Sequence[str]) -> Chart:
    """Return a chart whose x values are positions among `labels`, with a few of those as ticks."""
    places = _tick_places(chart.x).round().astype(int).clip(0, len(labels) - 1)
    return replace(chart, x=replace(chart.x, named=tuple((float(at), labels[at]) for at in places)))


def _tick_places(axis: ChartAxis) -> Array:
    return np.linspace(axis.low, axis.high, 2 * N_NAMED_TICKS + 1)[1::2]


def _label_panel(title: str, variable: Variable, effect: Effect, scale: Scale) -> Panel:
    places = np.flatnonzero(effect.shares > 0)
    places = places[np.argsort(-_sizes(effect).sum(axis=1)[places], kind="stable")]
    bars = [_bar(variable.labels[at], effect.heights[at], scale) for at in places[:MAX_BARS]]
    remark = ""
    if len(places) > MAX_BARS:
        kind = "words and pairs of words" if variable.kind == WORDS else "labels"
        remark = f"The {MAX_BARS} that matter most, of {len(places):,} {kind}."
    return Panel(title, bars=sorted(bars, key=lambda bar: -bar.effect), remark=remark)


def _bar(label: str, heights: Array, scale: Scale) -> Bar:
    place = int(heights.argmax())
    return Bar(label, float(heights[place]), scale.classes[place] if scale.classes else "")


def _chart(effect: Effect, parts: Sequence[tuple[Array, str]], scale: Scale) -> Chart:
    """Return a chart of the points at these places, each part in its style, with no y axis yet."""
    scores = np.sort(np.argsort(-_sizes(effect).sum(axis=0), kind="stable")[:MAX_CLASS_LINES])
    colors, legend = [PLAIN], []
    if scale.classes:
        # A few classes keep their colours in all panels. Of many, each panel has other ones.
        colors = class_colors(len(scores))
        legend = [
            (scale.classes[score], color) for score, color in zip(scores, colors, strict=True)
        ]
    x_axis = ChartAxis.around("", np.concatenate([effect.points[places] for places, _ in parts]))
    lines = [ChartLine(np.array([[x_axis.low, 0], [x_axis.high, 0]]), MISSING, "dashed")]
    lines += [
        ChartLine(
            np.column_stack([effect.points[places], effect.heights[places, score]]), color, style
        )
        for score, color in zip(scores, colors, strict=True)
        for places, style in parts
    ]
    return Chart(x_axis, x_axis, 0.55, lines=lines, legend=legend)


def _effect_axis(effects: Array, scale: Scale) -> ChartAxis:
    axis = ChartAxis.around(scale.title, effects)
    if not scale.is_factor:
        return axis
    small, large = np.log(SMALL_FACTORS), np.log(LARGE_FACTORS)
    ends = [small[small >= axis.low][-1:], large[large <= axis.high][-1:]]
    ticks = [0.0, *(end for end in np.concatenate(ends).tolist() if abs(end) > axis.length / 8)]
    return replace(axis, named=tuple((tick, scale.shown(tick)) for tick in ticks))


def _date_axis(axis: ChartAxis, dates: Dates) -> ChartAxis:
    """Return an axis of the days since the dates' origin, with dates or times for ticks."""
    days = _tick_places(axis)
    times = (dates.origin + days * DAY).astype(np.int64).astype("datetime64[s]")
    texts = np.datetime_as_string(times, "D" if axis.length > N_NAMED_TICKS else "m").tolist()
    if 0 <= dates.origin < DAY:
        texts = [text.partition("T")[2] for text in texts]
    return replace(axis, named=tuple(zip(days.tolist(), texts, strict=True)))
