"""`apply --threshold`: its class, and the probability from which that class is predicted."""

from dmelm.errors import InputError
from dmelm.kernels.prediction.decisions import Threshold, class_names
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.preprocessing.labels import meanings
from dmelm.kernels.preprocessing.names import hint, listed


def parse_threshold(text: str, targets: Values | Labels | None) -> Threshold:
    """Return the threshold that ``P`` or ``CLASS=P`` means. `P` alone is for the second class."""
    if not isinstance(targets, Labels):
        raise InputError("--threshold chooses between classes, so it needs a classifier")
    if targets.n_outputs > 1:
        raise InputError(
            f"--threshold needs a model of one target, and this has {targets.n_outputs}; "
            "use --probabilities, and decide from those"
        )
    names = class_names(targets.outputs[0])
    if len(names) < 2:
        raise InputError(f"--threshold needs two classes, and the model has only {names[0]!r}")
    name, has_class, number = text.rpartition("=")
    try:
        probability = float(number)
    except ValueError:
        probability = float("nan")
    if not 0 < probability < 1:
        raise InputError(
            f"--threshold {text} must be a probability between 0 and 1, such as 0.3, "
            f"or a class with one, such as {names[1]}=0.3"
        )
    if has_class:
        return Threshold(_place_of(name, names), probability)
    if len(names) > 2:
        raise InputError(
            f"--threshold {text} does not say which of the {len(names):,} classes it is for; "
            f"write it as CLASS={number}, with one of {listed(names)}"
        )
    return Threshold(1, probability)


def threshold_notice(threshold: Threshold, labels: Labels) -> str:
    names = class_names(labels.outputs[0])
    other = repr(names[1 - threshold.place]) if len(names) == 2 else "the likeliest other class"
    return (
        f"the prediction is {names[threshold.place]!r} where its probability is at least "
        f"{threshold.probability:g}, and otherwise {other}"
    )


def _place_of(name: str, names: list[str]) -> int:
    if name in names:
        return names.index(name)
    # As in a table, "TRUE" means True, and 2.0 means 2.
    meant, *known = meanings([name, *names])
    if known.count(meant) != 1:
        raise InputError(f"--threshold names {name!r}, which is not a class; {hint(name, names)}")
    return known.index(meant)
