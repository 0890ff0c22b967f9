"""Results with a row for each input row: a zarr group, and its copies in other formats."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.lib import format as npy
from zarr.codecs import Crc32cCodec

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, spans
from dmelm.storage.paths import is_vacant, refuse_overlap
from dmelm.storage.records import ATTRIBUTE, read_header


@dataclass(frozen=True)
class OutputArray:
    """The array `name` in the zarr group at `path`, which tasks fill a chunk each."""

    path: Path
    name: str

    def create(self, shape: tuple[int, ...], dtype: np.dtype[Any], chunk_rows: int) -> None:
        group = zarr.create_group(self.path, attributes={ATTRIBUTE: {"status": "incomplete"}})
        group.create_array(
            self.name,
            shape=shape,
            dtype=dtype,
            chunks=(chunk_rows, *shape[1:]),
            # NaN makes a lost chunk show. Compression would save little on dense floats.
            fill_value=np.nan,
            compressors=Crc32cCodec(),
            dimension_names=("row", "component"),
        )

    def write(self, start: int, block: Array) -> None:
        array = zarr.open_array(self.path, path=self.name, mode="r+")
        stop, height = start + len(block), array.chunks[0]
        # Two tasks that share a chunk overwrite each other's rows, and zarr does not notice.
        if start % height or (stop % height and stop != array.shape[0]):
            raise ValueError(f"rows {start} to {stop} are not whole chunks of {height} rows")
        array[start:stop] = block

    def finish(self, key: str) -> None:
        """Mark the output complete, as made from what `key` stands for."""
        zarr.open_group(self.path, mode="r+").attrs[ATTRIBUTE] = {"status": "complete", "key": key}

    def is_finished(self, key: str) -> bool:
        return read_header(self.path) == {"status": "complete", "key": key}

    def blocks(self) -> Iterator[Array]:
        array = self.open()
        return (np.asarray(array[span]) for span in spans(array.shape[0], array.chunks[0]))

    def open(self) -> Any:
        return zarr.open_array(self.path, path=self.name, mode="r")


def check_output(path: Path, inputs: list[Path], overwrite: bool) -> None:
    """Refuse, before any work, a path that has no known format or that would destroy something."""
    if path.suffix.lower() not in (".zarr", *_EXPORTS):
        raise InputError(f"the output {path} must end in .zarr, {', '.join(_EXPORTS)}")
    refuse_overlap(path, inputs)
    if path.is_dir() and not is_vacant(path) and "status" not in read_header(path):
        raise InputError(f"{path} is a folder that holds other files; write elsewhere")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; add --overwrite to replace it")


def export(output: OutputArray, path: Path, suffix: str) -> None:
    """Put a finished output at `path` in the format of `suffix`, a chunk at a time."""
    if suffix.lower() == ".zarr":
        output.path.rename(path)
    else:
        _EXPORTS[suffix.lower()](output, path)


def _to_npy(output: OutputArray, path: Path) -> None:
    array = output.open()
    header = {
        "descr": npy.dtype_to_descr(array.dtype),
        "fortran_order": False,
        "shape": array.shape,
    }
    with path.open("wb") as stream:
        npy.write_array_header_1_0(stream, header)
        for block in output.blocks():
            stream.write(block.tobytes())


def _to_table(output: OutputArray, path: Path, writer_class: Any) -> None:
    import pyarrow as pa

    array = output.open()
    kind = pa.from_numpy_dtype(array.dtype)
    schema = pa.schema((f"{output.name}_{column}", kind) for column in range(array.shape[1]))
    with writer_class(path, schema) as writer:
        for block in output.blocks():
            writer.write_table(pa.table(list(block.T), schema=schema))


def _to_parquet(output: OutputArray, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    _to_table(output, path, ParquetWriter)


def _to_csv(output: OutputArray, path: Path) -> None:
    from pyarrow.csv import CSVWriter

    _to_table(output, path, CSVWriter)


_EXPORTS: dict[str, Callable[[OutputArray, Path], None]] = {
    ".npy": _to_npy,
    ".parquet": _to_parquet,
    ".csv": _to_csv,
}
