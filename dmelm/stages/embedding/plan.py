"""The plan of an embedding: which landmarks, layouts and maps are tried, and in what order.

`make_plan` is a pure function. It alone reads the workers' memory, and `fit_manifold` follows a
plan that it is given without making another.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from dmelm.engine.running import Capacity
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.dimension import CLIFF_SHARE, PATCH_SIZE
from dmelm.kernels.embedding.landmarks import USUAL_COUNTS, LandmarkPlan
from dmelm.kernels.embedding.limits import MANY_LANDMARKS, check_memory
from dmelm.kernels.embedding.structure import MIN_ROWS, Structure
from dmelm.stages.embedding.memory import REGION_BYTES, cluster_bytes, graph_bytes, most_that_fit
from dmelm.stages.embedding.spec import LayoutTraits, ManifoldSpec

# A sheet's patches hold at least this share of their variance in its dimensions, at some scale.
MIN_FLAT_SHARE = 0.6
# A coarse patch that spans a few groups is flat too, so among this many only the finest counts.
MANY_GROUPS = 8
# Rows that are all about equally far apart, as one-hot vectors are, have no patches.
EQUIDISTANT = 0.97
# A sheet of more dimensions than a picture has is known by a fall of this factor in the variances
# of its patches. Among clusters each variance is most of the one before.
MAX_PICTURE_COMPONENTS, EDGE_FALL = 3, 2.0
# With three sizes, faces and rolls of uneven density came out worse.
N_PATCH_SIZES = 5
# A row on a curve has few true neighbours: more would join the curve to itself or to others.
PERPLEXITY, CURVE_PERPLEXITY = 15, 5
# The mean of fewer rows keeps most of their noise.
MIN_ROWS_PER_REGION = 4


@dataclass(frozen=True)
class Evidence:
    """The input's shape, and what its sample shows of a layout in `n_components` dimensions.

    The sample has `n_distinct` distinct rows, with `width` principal components above the noise.
    """

    n_rows: int
    n_columns: int
    sample_size: int
    n_distinct: int
    width: int
    n_components: int
    structure: Structure


@dataclass(frozen=True)
class Trial:
    """One layout of one set of landmarks, and the kinds of map that it gets if it is chosen.

    `forward` places rows. `backward` gives trust and the inverse. Landmarks that are
    `cut_to_fit` would be more if the workers had more memory.
    """

    landmarks: LandmarkPlan
    layout: str
    n_neighbors: int
    forward: str
    backward: str
    cut_to_fit: bool = False


@dataclass(frozen=True)
class Round:
    """Trials that run side by side, unless the earlier candidates meet the named stopping rule."""

    trials: tuple[Trial, ...]
    unless: str | None = None


@dataclass(frozen=True)
class Plan:
    """Everything that a fit decides before it tries a layout.

    Attributes
    ----------
    denoise
        Whether the projection drops the components that look like noise.
    sample_landmarks
        The sets of landmarks that the sample offers, from fine to coarse.
    gathered_rows
        The most rows that a pass over all rows may gather for landmarks.
    solve_bytes
        The memory that an eigensolver may use, or None for any.
    """

    sample_size: int
    n_components: int
    is_clustered: bool
    denoise: bool
    sample_landmarks: tuple[LandmarkPlan, ...]
    gathered_rows: int
    solve_bytes: float | None
    rounds: tuple[Round, ...]

    @property
    def trials(self) -> list[Trial]:
        return [trial for round_ in self.rounds for trial in round_.trials]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Plan":
        def trial(fields: Mapping[str, Any]) -> Trial:
            return Trial(**{**fields, "landmarks": LandmarkPlan(**fields["landmarks"])})

        sets = tuple(LandmarkPlan(**entry) for entry in fields["sample_landmarks"])
        rounds = tuple(
            Round(tuple(map(trial, entry["trials"])), entry["unless"]) for entry in fields["rounds"]
        )
        return cls(**{**fields, "sample_landmarks": sets, "rounds": rounds})


def make_plan(
    evidence: Evidence, spec: ManifoldSpec, capacity: Capacity, layouts: Mapping[str, LayoutTraits]
) -> Plan:
    """Return the plan for this evidence. `layouts` are in the order in which they are tried."""
    if spec.every_row:
        spec = replace(spec, n_landmarks=evidence.n_rows)
    is_clustered = _is_clustered(evidence)
    first, *others = _contenders(evidence.n_components, spec, is_clustered, layouts)

    # A rare group may differ in a direction in which the sample shows nothing but noise.
    widest = min(evidence.n_columns, spec.most_axes(evidence.n_components))
    denoise = first.keeps_distances or evidence.width >= widest
    width = evidence.width if denoise else widest

    wanted = min(spec.max_landmarks, evidence.n_rows)
    each = graph_bytes(evidence.n_components) + cluster_bytes(spec, capacity)
    fitting = most_that_fit(capacity, wanted, width, each)
    gathered_rows = spec.n_landmarks or fitting
    is_cut = not spec.n_landmarks and gathered_rows < wanted
    sample_landmarks = _sample_landmarks(evidence, spec)

    def trials_of(layout: LayoutTraits) -> list[Trial]:
        if layout.keeps_distances:
            return _sheet_trials(layout.name, sample_landmarks, evidence, spec, capacity)
        landmarks = LandmarkPlan(gathered_rows, "rows")
        if spec.n_landmarks and spec.n_landmarks < evidence.n_distinct and not spec.label_weight:
            landmarks = sample_landmarks[0]
        usual = CURVE_PERPLEXITY if evidence.structure.dimension.estimate == 1 else PERPLEXITY
        return [_local_trial(landmarks, layout.name, spec.n_neighbors or usual, spec, is_cut)]

    rounds = _first_rounds(trials_of(first), sample_landmarks)
    if first.unrolls_long_sheets and spec.metric_fit and not spec.n_landmarks:
        n_neighbors = spec.n_neighbors or 2 * evidence.n_components + 5
        for landmarks in _region_landmarks(evidence, gathered_rows, capacity):
            trial = _local_trial(landmarks, first.name, n_neighbors, spec, is_cut)
            rounds.append(Round((trial,), unless="resolved"))
    for layout in others:
        rounds.append(Round(tuple(trials_of(layout)), unless="isometric"))
    return Plan(
        sample_size=evidence.sample_size,
        n_components=evidence.n_components,
        is_clustered=is_clustered,
        denoise=denoise,
        sample_landmarks=sample_landmarks,
        gathered_rows=gathered_rows,
        solve_bytes=capacity.memory if math.isfinite(capacity.memory) else None,
        rounds=tuple(rounds),
    )


def _is_clustered(evidence: Evidence) -> bool:
    """Return whether the sample is clearly no sheet of `n_components` dimensions."""
    structure = evidence.structure
    if evidence.width > evidence.n_components and structure.gap_ratio > EQUIDISTANT:
        return True
    if evidence.n_distinct <= MIN_ROWS:
        return False
    if MAX_PICTURE_COMPONENTS < evidence.n_components < evidence.width:
        # In so many dimensions any small patch lies nearly flat, so its shares say little.
        spectra = structure.dimension.spectra
        if not any(_has_edge(spectrum, evidence.n_components) for spectrum in spectra):
            return True
    if structure.n_groups >= MANY_GROUPS:
        return structure.are_blobs or structure.flat_shares[0] < CLIFF_SHARE
    return structure.are_blobs or max(structure.flat_shares) < MIN_FLAT_SHARE


def _has_edge(spectrum: Array, n_components: int) -> bool:
    """Return whether patches' variances fall clearly after at most `n_components` of them."""
    # The last few components of any small patch fall steeply.
    head = spectrum[: min(n_components + 1, 2 * PATCH_SIZE // 3)]
    is_edge = (head[:-1] >= EDGE_FALL * head[1:]) & (np.cumsum(head)[:-1] >= CLIFF_SHARE)
    return bool(is_edge.any())


def _contenders(
    n_components: int, spec: ManifoldSpec, is_clustered: bool, layouts: Mapping[str, LayoutTraits]
) -> list[LayoutTraits]:
    """Return the layouts that the settings and the sample's structure leave."""
    if spec.layout:
        return [layouts[spec.layout]]
    able = [layout for layout in layouts.values() if n_components <= layout.max_components]
    for_clusters = [layout for layout in able if not layout.keeps_distances]
    if spec.label_weight or (is_clustered and spec.metric_fit and for_clusters):
        return for_clusters
    if not spec.metric_fit or (spec.n_landmarks or 0) > MANY_LANDMARKS:
        return able[:1]
    return able


def _sample_landmarks(evidence: Evidence, spec: ManifoldSpec) -> tuple[LandmarkPlan, ...]:
    """Return the sets of landmarks that the sample offers, from fine to coarse."""
    n_rows, themselves = evidence.n_distinct, LandmarkPlan(evidence.n_distinct, "sample")
    if spec.n_landmarks:
        counts = [spec.n_landmarks] if spec.n_landmarks < n_rows else []
    else:
        patch_rows = (spec.n_neighbors or evidence.n_components + 1) + 1
        counts = [count for count in USUAL_COUNTS if 2 * patch_rows <= count <= n_rows // 2]
    if not counts:
        return (themselves,)
    sets = [LandmarkPlan(count, "farthest") for count in counts]
    if not spec.n_landmarks and n_rows <= USUAL_COUNTS[0]:
        sets.insert(0, themselves)
    return tuple(sets)


def _sheet_trials(
    layout: str,
    sets: tuple[LandmarkPlan, ...],
    evidence: Evidence,
    spec: ManifoldSpec,
    capacity: Capacity,
) -> list[Trial]:
    """Return a trial for each set and each patch size, from m + 2 to 4m + 10 neighbours."""
    m, trials = evidence.n_components, []
    grid = np.geomspace(m + 2, 4 * m + 10, N_PATCH_SIZES).round()
    for landmarks in sets:
        sizes = sorted({min(int(size), landmarks.count - 1) for size in grid})
        if spec.n_neighbors:
            sizes = [spec.n_neighbors]
        if landmarks.count > MANY_LANDMARKS:
            # Each solve is slow, and a small patch leaves so large an alignment underdetermined.
            sizes = sizes[-2:][:1]
            check_memory(landmarks.count, m, sizes[0], capacity.memory)
        trials += [Trial(landmarks, layout, size, "ensemble", "ensemble") for size in sizes]
    return trials


def _first_rounds(trials: list[Trial], sets: tuple[LandmarkPlan, ...]) -> list[Round]:
    """Return the trials, led by those that suit clean data and so may end the search at once.

    Those are the two finest sets of landmarks, each with its second smallest patches.
    """
    early = []
    for landmarks in sets[:2]:
        early += [trial for trial in trials if trial.landmarks == landmarks][1:2]
    if not early:
        return [Round(tuple(trials))]
    rest = tuple(trial for trial in trials if trial not in early)
    return [Round(tuple(early)), Round(rest, unless="flawless")]


def _region_landmarks(evidence: Evidence, most: int, capacity: Capacity) -> list[LandmarkPlan]:
    """Return sets of regions over all rows, each twice as fine as the last, for a long sheet."""
    counts, count = [], USUAL_COUNTS[0]
    while count <= min(most, evidence.n_rows // MIN_ROWS_PER_REGION):
        counts.append(count)
        count *= 2
    fitting = most_that_fit(capacity, max(counts, default=0), evidence.width, REGION_BYTES)
    counts = [count for count in counts if count <= fitting]
    # The coarsest is no finer than the sample's landmarks, and flat rows need no unrolling.
    if len(counts) < 2 or evidence.width <= evidence.n_components:
        return []
    return [LandmarkPlan(count, "regions") for count in counts]


def _local_trial(
    landmarks: LandmarkPlan, layout: str, n_neighbors: int, spec: ManifoldSpec, is_cut: bool
) -> Trial:
    """Return the trial of a layout that has more detail than a network of "auto" width holds."""
    forward = "ensemble" if spec.n_hidden else "local"
    return Trial(landmarks, layout, n_neighbors, forward, "local", is_cut)
