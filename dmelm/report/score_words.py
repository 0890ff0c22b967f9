"""A fit's scores in plain words: what each measure means, when each score applies, and verdicts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dmelm.kernels.preprocessing.names import listed
from dmelm.kernels.wording import readable_number

# A model beats a simpler one only if its loss is below this share of the other's.
CLEAR_GAIN = 0.995


@dataclass(frozen=True)
class Measure:
    """A score's key in `run.json`, its title, and its meaning. At best, a share is 1."""

    key: str
    title: str
    meaning: str
    is_share: bool = False

    @property
    def phrase(self) -> str:
        """The title within a sentence."""
        return self.title if self.title[:3].isupper() else self.title[0].lower() + self.title[1:]

    def shown(self, value: float) -> str:
        if not self.is_share or abs(value) >= 10:
            return readable_number(value)
        return "0.9999" if 0.9999 < value < 1 else f"{round(value, 4) + 0:.4f}"


# The first of these that a run has decides its verdicts.
MEASURES = (
    Measure(
        "log_loss",
        "Log loss",
        "How little probability the model gave to the true class, on average. Lower is better, and "
        "0 is perfect. A confident mistake costs much, and a rare class counts even if it is never "
        "the likeliest.",
    ),
    Measure(
        "deviance",
        "Deviance",
        "The error that suits counts and amounts, which vary more where they are large. Lower is "
        "better, and 0 is perfect.",
    ),
    Measure(
        "rmse",
        "RMS error",
        "The root of the mean squared error, in the target's units. Lower is better. A few large "
        "misses raise it much.",
    ),
    Measure(
        "mae",
        "Mean absolute error",
        "How far a prediction is from the truth on average, in the target's units. Lower is "
        "better.",
    ),
    Measure(
        "r2",
        "R²",
        "The share of the target's variance that the predictions explain. 1 is perfect, 0 is as "
        "good as these rows' own mean, and below 0 is worse than that.",
        is_share=True,
    ),
    Measure(
        "auc",
        "AUC",
        "The chance that a row of a class gets a higher probability of it than a row of another "
        "class, averaged over the classes. 1 is perfect, and 0.5 is guessing.",
        is_share=True,
    ),
    Measure(
        "accuracy",
        "Accuracy",
        "The share of rows whose likeliest class is the true one. Where one class is common, "
        "always naming it scores well, so compare with the constant guess.",
        is_share=True,
    ),
)


@dataclass(frozen=True)
class Situation:
    """Scores for one kind of new rows. `key` is where `run.json` has them."""

    key: str
    title: str
    applies: str
    measured: str
    scores: Mapping[str, float]

    @property
    def prefixes(self) -> list[str]:
        """The starts of the scores' names: the model's, and those of any simple models."""
        others = ("ridge_", "constant_")
        return ["", *(one for one in others if any(key.startswith(one) for key in self.scores))]


@dataclass(frozen=True)
class Verdict:
    text: str
    is_warning: bool


def measures_of(scores: Mapping[str, float]) -> list[Measure]:
    return [measure for measure in MEASURES if measure.key in scores]


def situations(run: Mapping[str, Any], has_fold: bool) -> list[Situation]:
    """Return the run's main scores, and then any on later rows and on unseen subjects."""
    later, unseen = run.get("later_rows"), run.get("unseen_subjects")
    found = [_main_situation(run, has_fold)]
    if later:
        applies = (
            f"Use these if you will predict rows whose {later['column']!r} is after this table's."
        )
        measured = (
            f"Measured on {later['n_rows']:,} rows from {later['since']} on, with a model that was "
            "fitted on earlier rows alone."
        )
        found.append(Situation("later_rows", "Later dates", applies, measured, later["scores"]))
    if unseen:
        applies = (
            f"Use these if you will predict for a {unseen['column']!r} that is not in this table."
        )
        measured = (
            f"Measured on {unseen['n_rows']:,} rows of {unseen['n_subjects']:,} subjects, each "
            "with a model that had seen none of that subject's rows."
        )
        found.append(
            Situation("unseen_subjects", "New subjects", applies, measured, unseen["scores"])
        )
    return found


def _main_situation(run: Mapping[str, Any], has_fold: bool) -> Situation:
    kind, _, column = run["split"].partition(":")
    if kind == "time":
        title, applies = (
            "Later rows",
            "Use these if you will predict rows that come after this table's.",
        )
        which = f"the latest fifth by {column!r}" if column else "the last fifth of the table"
    elif kind == "group":
        title = "New groups"
        applies = f"Use these if you will predict for a {column!r} that is not in this table."
        which = "a fifth of the groups, held out whole"
    else:
        limits = ["from the same period"] if run.get("later_rows") else []
        if unseen := run.get("unseen_subjects"):
            limits.append(f"of a {unseen['column']!r} that is in this table")
        title = "Rows like the table's"
        applies = "Use these if new rows will come from the same source and period."
        if limits:
            applies = f"Use these only for further rows {' and '.join(limits)}."
        which = "a random fifth of the table" if has_fold else "each left out of the fit in turn"
    measured = f"Measured on {run['n_scored_rows']:,} held-out rows: {which}."
    return Situation("scores", title, applies, measured, run["scores"])


def verdicts(run: Mapping[str, Any], found: list[Situation]) -> list[Verdict]:
    """Return what a reader must know first: warnings, and how the model does in each case."""
    said = [Verdict(warning, True) for warning in run.get("warnings", ())]
    if leaking := run.get("leaking_columns"):
        text = (
            f"The target can be read almost exactly from {listed(list(map(repr, leaking)))}. "
            "If that is not known when you predict, every score here is too good: fit again with "
            "--drop."
        )
        said.append(Verdict(text, True))
    return [*said, *map(_verdict_with_miss, found), *_unpredicted_classes(run)]


def _verdict_with_miss(situation: Situation) -> Verdict:
    """Return the verdict, and for a regression the measure that is easiest to picture."""
    verdict = _verdict(situation)
    if (miss := situation.scores.get("mae")) is None:
        return verdict
    return replace(
        verdict, text=f"{verdict.text} Its mean absolute error is {readable_number(miss)}."
    )


def _verdict(situation: Situation) -> Verdict:
    scores, start = situation.scores, f"On {situation.title.lower()},"
    measure = next(iter(measures_of(scores)), None)
    if measure is None:
        return Verdict(f"{start} there is no held-out score.", True)
    loss, constant, ridge = (
        scores.get(prefix + measure.key) for prefix in ("", "constant_", "ridge_")
    )
    assert loss is not None
    start += f" the model's {measure.phrase} is {measure.shown(loss)}"
    if constant is None:
        return Verdict(f"{start}.", False)
    guess = f"a constant guess ({measure.shown(constant)})"
    if loss >= CLEAR_GAIN * constant:
        cause = "It has found nothing in the columns that carries over to such rows."
        return Verdict(f"{start}, so it does no better than {guess}. {cause}", True)
    if ridge is None:
        return Verdict(f"{start}, which is better than {guess}.", False)
    line = f"plain ridge, a linear model ({measure.shown(ridge)})"
    if loss >= CLEAR_GAIN * ridge:
        return Verdict(f"{start}, which beats {guess}, but is no better than {line}.", True)
    return Verdict(f"{start}, which is better than {line}, and than {guess}.", False)


def _unpredicted_classes(run: Mapping[str, Any]) -> Iterator[Verdict]:
    never = [
        row["class"]
        for row in run.get("by_class", ())
        if row["n_rows"] and not row["predicted_share"]
    ]
    if names := list(map(repr, dict.fromkeys(never))):
        yield Verdict(
            f"No held-out row was predicted to be {listed(names)}, since another class was always "
            "likelier. To find such rows, use the probabilities, or apply the model with "
            "--threshold CLASS=P.",
            True,
        )
