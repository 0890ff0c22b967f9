"""The plain facts about a model and a run that `run.json`, `--json` and the report share."""

import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any

from dmelm.engine.running import StageProgress
from dmelm.estimators.base import fitted_record
from dmelm.estimators.manifold import search_record
from dmelm.kernels.prediction.descriptions import KernelLayer, RandomLayer
from dmelm.kernels.preprocessing.names import numbered
from dmelm.model.embedding import Manifold
from dmelm.model.prediction import Predictor
from dmelm.model.preprocessing import Rules
from dmelm.model.tables import TableModel
from dmelm.persistence import NOT_STORED
from dmelm.stages.preprocessing.remarks import shares_by_column
from dmelm.version import __version__

LISTED_COLUMNS = 200


@dataclass
class StageTimes:
    """A watcher that adds up each stage's seconds, tasks, and results found in the store."""

    stages: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __call__(self, progress: StageProgress) -> None:
        if progress.finished:
            totals = self.stages.setdefault(progress.stage, {"seconds": 0, "tasks": 0, "reused": 0})
            totals["seconds"] = round(totals["seconds"] + progress.seconds, 3)
            totals["tasks"] += progress.total
            totals["reused"] += progress.reused


@contextmanager
def logging_to(write: Callable[[str], object]) -> Iterator[None]:
    """Pass each line that dmelm logs at INFO or above to `write`."""

    class Lines(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            write(prefix + record.getMessage())

    logger = logging.getLogger("dmelm")
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler := Lines(logging.INFO))
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def versions() -> dict[str, str]:
    libraries = ("numpy", "scipy", "scikit-learn", "dask", "zarr")
    return {
        "dmelm": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in libraries},
    }


def describe_model(model: Any) -> dict[str, Any]:
    """Return what a fitted model chose, how well it did, and what it warns of."""
    described = {
        "estimator": type(model).__name__,
        "n_features": model.n_features_in_,
        "parameters": plain(model),
    }
    record = fitted_record(model)
    if isinstance(record, Manifold):
        described |= _describe_manifold(model, record)
    if isinstance(record, Predictor):
        described |= _describe_predictor(record)
    if isinstance(record, TableModel):
        described |= _describe_table_model(record)
    return described


def importances_by_column(model: Predictor | TableModel, rules: Rules | None) -> dict[str, float]:
    """Return the greatest shares by the input's own columns."""
    assert model.importances is not None
    if isinstance(model, TableModel):
        sources: list[tuple[str, ...]] = [(name,) for name in model.columns]
    else:
        sources = rules.sources if rules else [(name,) for name in numbered(len(model.importances))]
    totals = shares_by_column(model.importances, sources)
    return dict(sorted(totals.items(), key=lambda item: -item[1])[:LISTED_COLUMNS])


def plain(value: Any) -> Any:
    """Return an estimator's parameters, nested estimators and layers too, as JSON values."""
    if hasattr(value, "get_params"):
        given = value.get_params(deep=False)
        return {name: None if name in NOT_STORED else plain(item) for name, item in given.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return asdict(value) if isinstance(value, RandomLayer | KernelLayer) else value


def _describe_predictor(predictor: Predictor) -> dict[str, Any]:
    """Return the chosen settings; for an ensemble, those of its heaviest member."""
    used = [weight for weight in predictor.weights if weight]
    machine = predictor.machines[used.index(max(used))]
    layers = machine.design.layers
    chosen = {
        "n_layers": len(layers),
        **(asdict(layers[-1]) if layers else {}),
        "alpha": machine.alpha,
        "relevance": machine.design.rounds,
        "direct_links": machine.design.stack.direct_links,
    }
    weights = {"member_weights": list(predictor.weights)} if len(predictor.weights) > 1 else {}
    return {"chosen": chosen, **weights}


def _describe_table_model(model: TableModel) -> dict[str, Any]:
    return {"chosen": {"loss": model.loss}, "member_weights": model.member_weights}


def _describe_manifold(model: Any, manifold: Manifold) -> dict[str, Any]:
    """Return what the model shows, and for one that was just fitted, how it was found."""
    described = {
        "n_components": model.n_components_,
        "intrinsic_dimension": model.intrinsic_dimension_,
        "chosen": {
            "sample_size": model.sample_size_,
            "principal_components": manifold.embedder.projection.width,
            "layout": model.layout_,
            "n_landmarks": model.n_landmarks_,
            "n_neighbors": model.n_neighbors_,
            "n_hidden": model.n_hidden_,
            "manifold_penalty": model.manifold_penalty_,
            "n_members": model.n_members_,
        },
        "scores": {
            "distortion": model.distortion_,
            "trustworthiness": model.trustworthiness_,
            "inverse_error": model.inverse_error_,
        },
        "member_weights": model.weights_.tolist(),
    }
    if hasattr(model, "n_clusters_"):
        described["n_clusters"] = list(model.n_clusters_)
        described["chosen"]["cluster_level"] = model.default_level_
        described["chosen"]["n_clusters"] = model.n_clusters_[model.default_level_]
    if manifold.correction:
        counts = manifold.correction.counts.tolist()
        described["batches"] = dict(zip(manifold.correction.names, counts, strict=True))
    if search := search_record(model):
        described["chosen"] |= {
            "seeding": search.chosen.seeding,
            "n_eigenvectors": search.chosen.n_vectors,
            "map": search.trial.forward,
            **search.map_settings,
        }
        described["scores"] |= {
            "pca_trustworthiness": search.diagnostics.pca_trustworthiness,
            "ensemble_error": search.map_error,
        }
        described["warnings"] = list(search.warnings)
        described["embedding_plan"] = search.plan.to_json()
        described["candidates"] = [asdict(candidate) for candidate in search.candidates]
    return described
