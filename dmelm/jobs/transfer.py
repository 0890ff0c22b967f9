"""`--transfer`: giving new rows the labels that their neighbours had in an embedding's input."""

from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np

from dmelm.engine.rows import Rows, map_with_starts, may_skip
from dmelm.engine.sample import rows_at
from dmelm.errors import InputError
from dmelm.jobs import settings
from dmelm.jobs.inputs import OpenInput, open_input
from dmelm.kernels.arrays import Array, masking_rows
from dmelm.model.embedding import Manifold
from dmelm.stages.atlas.applying import transfer
from dmelm.storage.outputs import Output
from dmelm.storage.paths import absolute
from dmelm.storage.run_folder import RunFolder
from dmelm.storage.work import WorkStore


@dataclass(frozen=True)
class TrainingColumn:
    """The column `name` of `source`, which has a row for each row that a run was fitted on."""

    source: OpenInput
    name: str

    @classmethod
    def find(cls, model: str, name: str) -> "TrainingColumn":
        """Return the column from the run's coordinates if it was kept, or else from its input.

        A model holds no labels, since they are often given only after the map has been seen.
        """
        folder = RunFolder(absolute(model))
        run = folder.finished()
        if "embedding" not in run:
            raise InputError(f"--transfer needs the folder of an embed run, and {model} is not one")
        coordinates = folder.result("embedding")
        if name in Output(coordinates).true_names().values():
            source = open_input(settings.Input(path=str(coordinates), array="embedding"))
            return cls(source, source.find("--transfer", name))
        given = {key: value for key, value in run["input"].items() if key != "fingerprint"}
        advice = f"embed with --keep {name} to hold the column in the run itself"
        try:
            source = open_input(settings.checked(settings.Input, given))
        except InputError as error:
            raise InputError(f"--transfer reads the run's input, but {error}; {advice}") from None
        if source.files.fingerprint() != run.get("input_files"):
            raise InputError(
                f"--transfer reads the run's input, but {given['path']} has changed; {advice}"
            )
        return cls(source, source.find("--transfer", name))

    @property
    def is_numeric(self) -> bool:
        return self.source.holds_numbers(self.name)

    @property
    def fingerprint(self) -> str:
        return str(self.source.describe()["fingerprint"])

    def transferred(self, manifold: Manifold, rows: Rows, store: WorkStore) -> dict[str, da.Array]:
        """Return each row's label by a vote of its neighbours, and that label's share of it."""
        from pandas import factorize

        self.source.load(store, [self.name], [self.name] if self.is_numeric else [])
        column = self.source.column(self.name)
        if column.width:
            raise InputError(f"--transfer {self.name} needs one label a row, not vectors")
        if manifold.atlas is None:
            raise InputError("this model does not know its training rows' positions; embed again")
        values = rows_at(rows.runner, "labels", column.lazy(), manifold.atlas.positions)
        if values.dtype.hasobject:
            # zarr keeps a gap in text as the empty string.
            values = np.where(values == "", np.array(None), values)
        codes, labels = factorize(values)
        if labels.dtype.kind == "f" and not (labels % 1).any():
            labels = labels.astype(np.int64)
        votes, confidence = transfer(manifold, rows, codes)
        like = (np.ma.empty if may_skip(rows.array) else np.empty)(0, labels.dtype)
        return {
            "transferred": map_with_starts(partial(_decoded, labels), votes, like=like),
            "confidence": confidence,
        }


def _decoded(labels: Array, _start: int, codes: Array) -> Array:
    found = masking_rows(labels[codes], codes < 0)
    return np.ma.filled(found, np.nan) if found.dtype.kind == "f" else found
