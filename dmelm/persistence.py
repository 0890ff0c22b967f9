"""Fitted estimators to and from `model.zarr`: arrays and JSON, with a format version."""

from itertools import chain
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from upath import UPath

from dmelm.errors import DamagedError, InputError
from dmelm.estimators import family
from dmelm.estimators.base import Estimator, fitted_fields, link, restore
from dmelm.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
from dmelm.estimators.ltsa import LTSA
from dmelm.estimators.manifold import ManifoldELM
from dmelm.estimators.pipeline import StoredPipeline
from dmelm.estimators.preprocessor import Preprocessor
from dmelm.estimators.tables import Classifier, Regressor
from dmelm.model.estimator import SavedEstimator
from dmelm.model.schema import FORMAT_VERSION, check
from dmelm.storage.groups import read_header
from dmelm.storage.paths import PathLike, absolute, exists, is_vacant, replacing
from dmelm.storage.publishing import check_no_foreign_files, readable
from dmelm.storage.records import read_record, write_record
from dmelm.storage.run_folder import RunFolder
from dmelm.version import __version__

_PREDICTORS = chain(
    *family.MODELS.values(), (EnsembleRegressor, EnsembleClassifier, Regressor, Classifier)
)
ESTIMATORS: dict[str, Any] = {
    cls.__name__: cls for cls in (LTSA, ManifoldELM, Preprocessor, *_PREDICTORS)
}
# A store is a folder of this machine, and an earlier model has done its work once a fit ends.
NOT_STORED = ("store", "init")


def save(model: Any, path: PathLike) -> None:
    """Store a fitted dmelm estimator in the folder `path`, by convention ``model.zarr``.

    An earlier model there is replaced once the new one is whole. Anything else is left alone,
    and the call is refused.
    """
    folder = absolute(path)
    if not is_vacant(folder) and "format_version" not in read_header(folder):
        raise InputError(f"{path} exists and is not a dmelm model; save to a new path")
    check_no_foreign_files(folder)
    with replacing(folder) as scratch:
        write_model(model, scratch)


def write_model(model: Any, path: UPath, **notes: Any) -> None:
    """Store a fitted estimator at a vacant `path`, with `notes` in its header."""
    check(record := _to_record(model))
    write_record(
        path, record, {"format_version": FORMAT_VERSION, "written_by": __version__, **notes}
    )


def load(path: PathLike) -> Any:
    """Return the estimator in a ``model.zarr``, or in the folder of a complete run."""
    folder = _model_folder(absolute(path))
    version = read_header(folder).get("format_version")
    if version is None and folder.name == "model.zarr":
        raise DamagedError(
            f"{folder} is missing or damaged; run the command that made it again to repair it"
        )
    if version is None:
        raise InputError(f"{path} is neither a dmelm model nor a run's folder")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and dmelm {__version__} reads "
            f"versions up to {FORMAT_VERSION}; upgrade dmelm"
        )
    record = read_record(folder, SavedEstimator)
    try:
        check(record)
    except ValueError as error:
        raise DamagedError(f"{folder} is not a valid model: {error}") from error
    return _from_record(record)


def steps_of(model: Any) -> list[Any]:
    """Return the estimators of a Pipeline in order, or a single one alone."""
    return [member for _, member in model.steps] if isinstance(model, Pipeline) else [model]


def _model_folder(path: UPath) -> UPath:
    run = RunFolder(path)
    if run.read():
        run.require_complete()
    elif not run.model_header():
        if not exists(found := readable(path)):
            raise InputError(f"{path} does not exist")
        return found
    return readable(run.result("model"))


def _to_record(model: Any, fitted: bool = True) -> SavedEstimator:
    name = type(model).__name__
    if type(model) in (Pipeline, StoredPipeline):
        return SavedEstimator(
            Pipeline.__name__,
            {"steps": tuple((step, _to_record(member)) for step, member in model.steps)},
        )
    if ESTIMATORS.get(name) is not type(model):
        raise InputError(f"cannot save a {name}, only dmelm's estimators and a Pipeline of them")
    given = model.get_params(deep=False)
    parameters = {key: None if key in NOT_STORED else _plain(value) for key, value in given.items()}
    return SavedEstimator(name, parameters, **(fitted_fields(model, _to_record) if fitted else {}))


def _plain(parameter: Any) -> Any:
    if isinstance(parameter, Estimator):
        return _to_record(parameter, fitted=False)
    if hasattr(parameter, "tolist") and not isinstance(parameter, type):
        return parameter.tolist()
    if isinstance(parameter, type | np.dtype):
        return np.dtype(parameter).name
    # A generator has moved on since the fit, so its state would not repeat it.
    return None if isinstance(parameter, np.random.RandomState) else parameter


def _from_record(record: SavedEstimator) -> Any:
    parameters = {
        key: _from_record(value) if isinstance(value, SavedEstimator) else value
        for key, value in record.parameters.items()
    }
    if record.name == Pipeline.__name__:
        pipeline = StoredPipeline(
            [(step, _from_record(member)) for step, member in parameters["steps"]]
        )
        link(steps_of(pipeline))
        return pipeline
    if record.name not in ESTIMATORS:
        raise InputError(f"dmelm {__version__} has no estimator {record.name}; upgrade dmelm")
    model = ESTIMATORS[record.name](**parameters)
    if record.state is not None:
        restore(model, record, _from_record(record.preprocessor) if record.preprocessor else None)
    return model
