"""The columns that `--keep` carries from the input to an output."""

from collections.abc import Sequence

import dask.array as da

from dmelm.jobs.inputs import Input

RESERVED = ("embedding", "prediction", "trust", "zarr.json")


def with_kept(
    results: dict[str, da.Array], source: Input, kept: Sequence[str]
) -> dict[str, da.Array]:
    """The results, and then each kept column as an array for zarr."""
    columns = map(source.column, kept)
    return results | {_array_name(column.name): column.kept() for column in columns}


def _array_name(name: str) -> str:
    """zarr takes a slash for a folder, and keeps some names for itself."""
    safe = name.replace("/", "_").replace("\\", "_")
    return f"kept_{safe}" if safe in RESERVED or safe.startswith(("__", ".")) else safe
