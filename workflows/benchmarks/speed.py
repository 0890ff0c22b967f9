"""dmelm beside its peers. Runs the races named, or all, and rewrites their rows in docs/speed.md.

Each contender lives in a process of its own. They take turns, so that all meet the same machine.
"""

import multiprocessing
import re
import statistics
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

import contenders as of
from harness import largest_process, peak_memory, timed

PAGE = Path(__file__).parents[2] / "docs/speed.md"
ROUNDS = 5
# A contender stops repeating once it has taken this long; its first round is then kept.
PATIENCE_SECONDS = 30

# The work, and its contenders. Each is compared with the first of its race.
RACES = {
    "float64": (
        "ELM fit in float64",
        {
            "dmelm": of.elm,
            "dmelm, exact": partial(of.elm, solver="exact"),
            "bare Gram products": partial(of.gram, "float64"),
            "hpelm": partial(of.hpelm, "double"),
            "scikit-elm": of.scikit_elm,
            "Nystroem with RidgeCV": of.nystroem,
            "dmelm, all else tuned too": of.tuned_elm,
        },
    ),
    "float32": (
        "ELM fit in float32",
        {
            "dmelm": partial(of.elm, "float32"),
            "dmelm, exact": partial(of.elm, "float32", solver="exact"),
            "bare Gram products": partial(of.gram, "float32"),
            "hpelm": partial(of.hpelm, "single"),
            "scikit-elm, which has only float64": of.scikit_elm,
        },
    ),
    "predict": (
        "ELM prediction",
        {f"{n_rows:,} rows": partial(of.elm_prediction, n_rows) for n_rows in (100_000, 1_000_000)},
    ),
    "roll": (
        "Embedding 50,000 roll rows",
        {
            **{
                name: partial(of.roll_fit, name)
                for name in ("ManifoldELM", "LTSA", "scikit-learn", "UMAP")
            },
            "ManifoldELM, ten times the rows": partial(of.roll_fit, "ManifoldELM", 500_000),
        },
    ),
    "place": (
        "Placing 100,000 fresh roll rows",
        {
            **{
                name: partial(of.roll_transform, name, 100_000)
                for name in ("ManifoldELM", "scikit-learn")
            },
            "ManifoldELM, ten times the rows": partial(of.roll_transform, "ManifoldELM", 1_000_000),
        },
    ),
    "row": (
        "Placing one row, 200 times",
        {
            name: partial(of.roll_transform, name, 1, 200)
            for name in ("ManifoldELM", "scikit-learn")
        },
    ),
    "command": (
        "dmelm embed from zarr, 2 workers",
        {
            f"{n_rows:,} rows": partial(of.roll_on_workers, n_rows)
            for n_rows in (2_000_000, 20_000_000)
        },
    ),
    "mnist": (
        "Embedding MNIST's 60,000",
        {name: partial(of.digits, name, "fit") for name in ("ManifoldELM", "UMAP", "openTSNE")},
    ),
    "digits": (
        "Placing MNIST's other 10,000",
        {name: partial(of.digits, name, "transform") for name in ("ManifoldELM", "UMAP")},
    ),
    "small": (
        "A whole small command",
        {
            "dmelm fit of 400 rows": of.small_fit,
            "import sklearn.ensemble, pandas": partial(
                of.start_up, "-c", "import sklearn.ensemble, pandas"
            ),
        },
    ),
    "start": (
        "Start-up",
        {
            "dmelm --help": partial(of.start_up, "-m", "dmelm", "--help"),
            "import sklearn.linear_model": partial(
                of.start_up, "-c", "import sklearn.linear_model"
            ),
        },
    ),
}

entered = {}


def enter(contender):
    warnings.simplefilter("ignore")
    entered["contender"] = contender()
    entered["work"], entered["quality"] = next(entered["contender"])


def take_turn():
    with peak_memory() as peaks:
        seconds, result = timed(entered["work"])
    quality = entered["quality"] and float(entered["quality"](result))
    return seconds, largest_process(peaks), quality


def leave():
    entered.pop("contender").close()


@dataclass
class Result:
    turns: list = field(default_factory=list)

    @property
    def counted(self):
        """The first round warms up, unless it was too long to repeat."""
        return self.turns[1:] or self.turns

    @property
    def seconds(self):
        return statistics.median(seconds for seconds, _, _ in self.counted)

    def cells(self, first):
        _, peak, quality = max(self.counted, key=lambda turn: turn[1])
        shown = "" if quality is None else f"{quality:.4f}"
        # With no quality there is no result, and the memory would be only that of the imports.
        size = "" if quality is None else f"{peak / 1e6:,.0f}"
        return f"{self.seconds:.3g} | {self.seconds / first.seconds:.2f} | {size} | {shown}"


def race(contenders):
    results = {name: Result() for name in contenders}
    with ExitStack() as stack:
        homes = {}
        for name, contender in contenders.items():
            home = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            homes[name] = stack.enter_context(home)
            home.submit(enter, contender).result()
            stack.callback(lambda home=home: home.submit(leave).result())
        for _ in range(1 + ROUNDS):
            for name, result in results.items():
                if sum(turn[0] for turn in result.turns) < PATIENCE_SECONDS:
                    result.turns.append(homes[name].submit(take_turn).result())
    return results


def table_rows(title, results):
    first = next(iter(results.values()))
    return "".join(
        f"| {'' if place else title} | {name} | {result.cells(first)} |\n"
        for place, (name, result) in enumerate(results.items())
    )


def rows_on_page(key):
    """A race's rows: the one with its title, and those with none that follow."""
    pattern = rf"(?m)^\| {re.escape(RACES[key][0])} \|.*\n(\|  \|.*\n)*"
    return re.search(pattern, PAGE.read_text("utf-8"))[0]


def draw():
    figure = Figure(figsize=(11, 6), layout="constrained")
    shown = ("float64", "float32", "roll", "place", "mnist", "digits")
    for axes, key in zip(figure.subplots(3, 2).flat, shown, strict=True):
        rows = (line.split(" | ") for line in rows_on_page(key).splitlines())
        seconds = {row[1]: float(row[2]) for row in rows if "ten times" not in row[1]}
        colors = [
            "#24527a" if re.match("dmelm|Manifold|LTSA", own) else "#a9b4bd" for own in seconds
        ]
        bars = axes.barh(list(seconds), list(seconds.values()), color=colors)
        axes.bar_label(bars, fmt="%.3g s", padding=3)
        axes.set(title=RACES[key][0], xticks=[], xlim=(0, 1.2 * max(seconds.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(PAGE.parent / "images/speed.png", dpi=100)


def main(keys):
    if not set(keys) <= set(RACES):
        sys.exit(f"the races are: {', '.join(RACES)}")
    for key in keys or RACES:
        title, contenders = RACES[key]
        print(rows := table_rows(title, race(contenders)), end="", flush=True)
        PAGE.write_text(PAGE.read_text("utf-8").replace(rows_on_page(key), rows), "utf-8")
    draw()


if __name__ == "__main__":
    main(sys.argv[1:])
