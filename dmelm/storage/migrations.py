"""How the files of earlier releases differ from today's. No other storage module knows of them.

Format 1 and format 2 are named after their models' format versions. The models' own records are
migrated by `dmelm.model.migrations`. Their finished work is never reused, only cleared away.
"""

import re
from collections.abc import Mapping
from typing import Any

from upath import UPath

from dmelm.storage.groups import read_header
from dmelm.storage.paths import remove

_STAGED_BY_FORMAT_1 = re.compile(r"next-((embedding|model)\.zarr|report\.html|workflow\.toml)")
_STAGED_BY_FORMAT_2 = re.compile(r"next-[0-9a-f]{20}-[\w.]+")


def is_staged_by_earlier_release(name: str) -> bool:
    """Return whether an entry of ``work.zarr`` is a result that was waiting to be committed."""
    return bool(_STAGED_BY_FORMAT_1.fullmatch(name) or _STAGED_BY_FORMAT_2.fullmatch(name))


def remove_format_1_staged_output(home: UPath) -> None:
    """Remove an unfinished output from its staging folder, where it lay outside ``work.zarr``."""
    if "status" in read_header(home / "rows.zarr"):
        remove(home / "rows.zarr")


def checksummed_by_format_1(header: Mapping[str, Any]) -> Any:
    """Return the part of a record's header that its checksum covered: the record alone."""
    return header.get("record")


def is_format_1_output(header: Mapping[str, Any]) -> bool:
    """Return whether this is the header of an output from before headers had a checksum."""
    return "status" in header and "checksum" not in header


def format_1_array_description(array: Any) -> str:
    """Return what such a header noted of each array, in place of its metadata's checksum."""
    return f"{array.shape} {array.chunks} {array.dtype}"


def is_format_1_summary(summary: Mapping[str, Any]) -> bool:
    """Return whether this ``run.json`` is from before it, or any parsed table, had a checksum."""
    return not {"checksum", "report_checksum"} & summary.keys()


def describes_finished_run(summary: Mapping[str, Any]) -> bool:
    """Return whether ``run.json`` was written after the work was done.

    Its status does not tell: format 1 said "incomplete" while it moved its results into place.
    """
    return "work" in summary


def identity_as_written(identity: Mapping[str, Any], model_format: Any) -> Mapping[str, Any]:
    """Return a run's identity as the release that wrote this format of model recorded it.

    Up to format 2 the default model of `fit` was HFSR, and a default is not recorded.
    """
    settings = dict(identity["settings"])
    if model_format in (1, 2) and settings.get("model") == "hfsr":
        del settings["model"]
    return {**identity, "settings": settings}
