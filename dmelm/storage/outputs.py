"""Results with a row for each input row, as a zarr group that tasks fill a chunk each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from dmelm.kernels.arrays import Array, spans
from dmelm.storage.records import ATTRIBUTE, read_header

# NaN and -1 make a lost chunk show.
_FILLS = {"f": np.nan, "i": -1}
_COLUMN_AXES = {"embedding": "component", "prediction": "output"}


@dataclass(frozen=True)
class Output:
    path: Path

    def create(self, like: Mapping[str, Any], chunk_rows: int) -> None:
        """Empty arrays with the names, shapes and types of those in `like`."""
        group = zarr.create_group(self.path, attributes={ATTRIBUTE: {"status": "incomplete"}})
        for name, array in like.items():
            group.create_array(
                name,
                shape=array.shape,
                # Text of a fixed width would be cut short.
                dtype=array.dtype if array.dtype.kind in "biuf" else str,
                chunks=(chunk_rows, *array.shape[1:]),
                fill_value=_FILLS.get(array.dtype.kind),
                # Compression would save little on dense floats.
                compressors=Crc32cCodec(),
                dimension_names=("row", _COLUMN_AXES.get(name))[: array.ndim],
            )

    def write(self, name: str, start: int, block: Array) -> None:
        array = zarr.open_array(self.path, path=name, mode="r+")
        stop, height = start + len(block), array.chunks[0]
        # Two tasks that share a chunk overwrite each other's rows, and zarr does not notice.
        if start % height or (stop % height and stop != array.shape[0]):
            raise ValueError(f"rows {start} to {stop} are not whole chunks of {height} rows")
        array[start:stop] = block if block.dtype.kind in "biuf" else block.astype(str)

    def finish(self, key: str) -> None:
        """Mark the output complete, as made from what `key` stands for."""
        zarr.open_group(self.path, mode="r+").attrs[ATTRIBUTE] = {"status": "complete", "key": key}

    def is_finished(self, key: str) -> bool:
        return read_header(self.path) == {"status": "complete", "key": key}

    def blocks(self) -> Iterator[dict[str, Array]]:
        """The arrays by name, a chunk of rows at a time."""
        arrays = dict(sorted(zarr.open_group(self.path, mode="r").arrays()))
        first = next(iter(arrays.values()))
        for span in spans(first.shape[0], first.chunks[0]):
            yield {name: np.asarray(array[span]) for name, array in arrays.items()}
