"""A fitted model in plain words: its kind, its members, and the effects of its additive layer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dmelm.kernels.prediction.decisions import class_names
from dmelm.kernels.prediction.targets import Values
from dmelm.kernels.tables.losses import score_columns
from dmelm.model.preprocessing import Rules
from dmelm.model.tables import TableModel
from dmelm.report.effect_pictures import EffectPictures, Scale, effect_pictures

# By the start of the estimator's name.
NETWORKS = {
    "ELM": "It is an extreme learning machine: a neural network with one layer of random units.",
    "HFSR": "It is a kernel model, which predicts from a row's likeness to stored example rows.",
    "LLM": "It is a least learning machine: a neural network whose last layer alone is fitted.",
    "Ensemble": "It is a weighted mean of several neural networks.",
}
# Each member's title and meaning, by its key in `run.json`.
MEMBERS = {
    "additive": ("Additive layer", "One effect for each column, and for a few pairs of columns."),
    "experts": ("Local experts", "The additive layer, corrected from similar training rows."),
    "network": ("Kernel network", "A smooth function of all columns together."),
}


@dataclass(frozen=True)
class MemberShare:
    title: str
    meaning: str
    weight: float


def members_of(run: Mapping[str, Any]) -> list[MemberShare]:
    """Return the members of a blend or an ensemble that the fit kept."""
    weights = run.get("member_weights", ())
    if isinstance(weights, Mapping):
        if run["parameters"]["additive"]:
            return []
        return [MemberShare(*MEMBERS[key], weight) for key, weight in weights.items()]
    return [MemberShare(f"Network {place + 1}", "", weight) for place, weight in enumerate(weights)]


def model_sentence(run: Mapping[str, Any]) -> str:
    if run.get("has_wide_layer"):
        return (
            "The rows are wide and mostly zero, so a linear layer first sums them to a few scores."
        )
    for start, sentence in NETWORKS.items():
        if run["estimator"].startswith(start):
            return sentence
    if list(run["member_weights"]) == ["additive"]:
        return (
            "It is additive: a prediction is made of one effect for each column, and a few pairs."
        )
    return "It blends one effect for each column with models of how the columns act together."


def additive_effects(
    model: TableModel, rules: Rules | None, target: str
) -> tuple[EffectPictures, str]:
    """Return the pictures of the effects on the first output, `target`, and how to read them."""
    additive, units = model.additive, 1.0
    if isinstance(model.targets, Values):
        if additive.losses[0].link_name == "identity":
            units, scale = model.targets.spreads[0], Scale("added to the prediction", False)
            meaning = f"adds to the predicted {target!r}, compared with an average row"
        else:
            scale = Scale("factor on the prediction", True)
            meaning = f"multiplies the predicted {target!r} by, compared with an average row"
    elif len(classes := class_names(model.targets.outputs[0])) == 2:
        scale = Scale("factor on the odds", True)
        meaning = (
            f"multiplies the odds of {target} = {classes[1]} by, compared with an average row. "
            "A factor above 1 makes that class likelier"
        )
    else:
        scale = Scale("factor on a class's chance", True, classes)
        meaning = (
            "multiplies a class's chance by, before the chances are scaled to add up to 1. A curve "
            "is drawn for the classes that the column affects most, and an arrow names the class "
            "that a label favours most"
        )
    scores, effects = score_columns(additive.losses)[0], []
    for place, variable in enumerate(model.variables):
        effect = additive.effect_of(place)
        effects.append((variable, replace(effect, heights=units * effect.heights[:, scores])))
    dates = {rule.name: rule for rule in rules.dates} if rules else {}
    text = f"What each value {meaning}. These are the effects of the model's additive layer."
    if additive.pairs:
        text += " Its effects of pairs of columns are not drawn."
    if len(model.member_weights) > 1:
        text += " The other members add what the columns do together."
    return effect_pictures(effects, scale, dates), text
