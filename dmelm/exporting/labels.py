"""Columns of text: labels as their codes or target means, and texts as their words."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dmelm.errors import InputError
from dmelm.exporting import functions as f
from dmelm.exporting.graph import Tensor, integers
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.factors import HASH_BITS, MAX_NAMED_LABELS, Factor, hashes_of
from dmelm.kernels.preprocessing.labels import label_codes
from dmelm.kernels.preprocessing.target_means import TargetMeans
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.kernels.preprocessing.words import UNSPACED_SCRIPTS, Words
from dmelm.kernels.tables.variables import UNKNOWN
from dmelm.model.layer_inputs import Codes
from dmelm.model.preprocessing import Categories


def one_hot(rule: Categories, text: Tensor, spelling: Spelling) -> Tensor:
    def read(cells: Any) -> Array:
        return label_codes(cells, spelling, rule.labels)[0]

    codes = _tabulated(read, text, rule.labels, spelling)
    return codes.with_axis().equals(np.arange(len(rule.labels), dtype=np.int64)).astype(float)


def codes(rule: Codes, text: Tensor, spelling: Spelling) -> Tensor:
    found = _tabulated(lambda cells: rule.read(cells, spelling), text, rule.labels, spelling)
    return found.with_axis().astype(float)


def target_means(
    means: TargetMeans, columns: Mapping[str, Tensor], spelling: Spelling
) -> list[Tensor]:
    """Return each term's features. Dates among the `columns` are in seconds."""
    hashes = [
        _hashes(factor, columns[factor.name], spelling).astype(np.uint64)
        for factor in means.factors
    ]
    # The prior is the last row, where a key that is not found leads.
    table = np.vstack([means.means, np.zeros(means.means.shape[1])])
    term_numbers, keys = np.divmod(means.keys, np.uint64(2**HASH_BITS))
    features = []
    for number, term in enumerate(means.terms):
        key: Any = np.uint64(0)
        for factor in term:
            key = _mixed(hashes[factor], key)
        places = np.flatnonzero(term_numbers == number)
        known = dict(zip(keys[places].tolist(), places.tolist(), strict=True))
        key = _shifted(key, 64 - HASH_BITS).astype(np.int64)
        features.append(f.rows_of(table, f.looked_up(key, known or {-1: -1})))
    return features


def words(rule: Words, text: Tensor, spelling: Spelling) -> Tensor:
    """Return `Words.read`. The standard has no tokeniser, so this takes ONNX Runtime's."""
    is_gap = f.looked_up(text, dict.fromkeys(("", *_gaps(spelling)), 0)).equals(integers(0))
    lower = f.where(is_gap, np.array(" ", object), text).apply(
        "StringNormalizer", case_change_action="LOWER", locale="C.UTF-8"
    )
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "", "tokenexp": _word_pattern()}
    singles = lower.apply("Tokenizer", domain="com.microsoft", **settings)
    firsts, seconds = _neighbours(singles)
    pairs = firsts.apply("StringConcat", np.array(" ", object)).apply("StringConcat", seconds)
    terms = f.side_by_side([singles, pairs])
    found = f.looked_up(terms, {term: code for code, term in enumerate(rule.vocabulary)})
    # Padding leaves enough to fill the slots, however short the texts are.
    padded = found.apply("Pad", integers([0, 0, 0, rule.n_slots + 1]), integers(UNKNOWN))
    ordered = padded.apply("TopK", padded.apply("Shape", start=1), n_results=2)
    current, following = _neighbours(ordered)
    distinct = f.where(current.equals(following), integers(UNKNOWN), current)
    return distinct.apply("TopK", integers([rule.n_slots]), n_results=2).astype(float)


def _word_pattern() -> str:
    """Return the pattern of a word, as `split_words` finds them."""
    scripts = re.findall(r"\{\w+\}", UNSPACED_SCRIPTS)
    # RE2 cannot subtract one class from another, but it can negate their union.
    spaced = "|".join(rf"[^\P{kind}{UNSPACED_SCRIPTS[1:-1]}]" for kind in "LMN")
    return "|".join([f"(?:{spaced})+", *(rf"[^\P{script}\pP\pS\pC]" for script in scripts)])


def _neighbours(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return all columns but the last, and the column to the right of each."""
    return f.columns(rows, slice(-1)), f.columns(rows, slice(1, None))


def _gaps(spelling: Spelling) -> tuple[str, ...]:
    return spelling.gaps + spelling.missing


def _tabulated(
    read: Callable[[Any], Array], text: Tensor, labels: Sequence[str], spelling: Spelling
) -> Tensor:
    """Return what `read` gives for a label or a gap in its usual spellings, and else -1.

    A graph cannot edit text, so dmelm's own reader answers for each spelling beforehand.
    """
    exact = ["", *_gaps(spelling), *labels]
    others = (
        form
        for label in labels
        for form in (label.lower(), label.upper(), label.title(), f"{label}.0")
    )
    spellings = list(dict.fromkeys([*exact, *others]))
    answers = dict(zip(spellings, read(pa.array(spellings, pa.string())).tolist(), strict=True))
    known = {answers[label] for label in exact}
    return f.looked_up(text, {form: value for form, value in answers.items() if value in known})


def _hashes(factor: Factor, column: Tensor, spelling: Spelling) -> Tensor:
    """Return `hashes_of` one factor, as signed numbers."""
    if factor.dates:
        steps = f.floor(column / factor.step)
        steps = f.modulo(steps, factor.period) if factor.period else steps
        return f.where(f.is_nan(steps), 2.0**62, steps).astype(np.int64)
    if factor.all_labels is None:
        raise InputError(
            f"the model keeps only hashes of the labels of {factor.name!r}, since they are over "
            f"{MAX_NAMED_LABELS:,} or an older release fitted it; fit it again, with "
            f"--drop {factor.name} if need be"
        )

    def read(cells: Any) -> Array:
        return hashes_of([factor], pa.table({factor.name: cells}), spelling, 1)[0].view(np.int64)

    return _tabulated(read, column, factor.all_labels, spelling)


def _mixed(values: Tensor, seed: Any) -> Tensor:
    """Return `kernels.randomness.mixed`, which stored keys depend on."""
    state: Tensor = values * np.uint64(0x9E3779B97F4A7C15) + seed
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = state.apply("BitwiseXor", _shifted(state, shift)) * np.uint64(multiplier)
    return state.apply("BitwiseXor", _shifted(state, 31))


def _shifted(values: Tensor, bits: int) -> Tensor:
    return values.apply("BitShift", np.uint64(bits), direction="RIGHT")
