"""What a run folder or a stored model holds, and whether all of it still reads."""

from collections.abc import Iterator
from typing import Any

from upath import UPath

from dmelm.engine.write import faults_of
from dmelm.errors import DamagedError
from dmelm.estimators.base import fitted_record
from dmelm.jobs.summary import describe_model
from dmelm.persistence import load, steps_of
from dmelm.stages.preprocessing.remarks import describe_rules
from dmelm.storage import migrations
from dmelm.storage.checksums import file_checksum, matches_seal
from dmelm.storage.groups import ATTRIBUTE, read_attributes, read_header
from dmelm.storage.outputs import REPAIR, Output
from dmelm.storage.paths import absolute, exists, is_folder
from dmelm.storage.publishing import readable
from dmelm.storage.records import verify_record
from dmelm.storage.run_folder import RunFolder, is_unchanged

LISTED_FAULTS = 20


def describe(path: str, verify: bool) -> dict[str, Any]:
    """Return the summary of a run's folder, a model or an output. `verify` reads all of it."""
    folder = RunFolder(readable(absolute(path)))
    if fault := folder.malformed():
        raise DamagedError(f"{fault}; {REPAIR}")
    summary = folder.read()
    if summary.get("status", "complete") != "complete" and not verify:
        return summary
    if verify and (faults := list(_faults(folder))):
        lines = [f"{path} is incomplete or damaged; {REPAIR}", *faults[:LISTED_FAULTS]]
        if len(faults) > LISTED_FAULTS:
            lines.append(f"and {len(faults) - LISTED_FAULTS:,} more")
        raise DamagedError("\n".join(lines))
    verified: dict[str, Any] = {"verified": "all of it reads as it was written"} if verify else {}
    notices = _additions(folder.result("embedding") if "embedding" in summary else folder.path)
    if not is_unchanged(summary) or (not summary and folder.model_header()):
        notices.append(f"{folder.summary} is missing or damaged; {REPAIR}")
    if notices:
        verified["notices"] = [*summary.get("notices", ()), *notices]
    if "status" in read_header(folder.path):
        output = Output(folder.path)
        stored, true_names = output.finished_names(), output.true_names()
        arrays = [true_names[name] for name in stored]
        return {"output": str(folder.path), "arrays": arrays, **verified}
    steps = steps_of(load(path))
    if "embedding" in summary:
        Output(folder.result("embedding")).finished_names()
    rules = (
        {"preparation": describe_rules(fitted_record(steps[0]))}
        if hasattr(steps[0], "left_out_")
        else {}
    )
    # The folder may have been moved since the run.
    files = {name: str(folder.result(name)) for name in folder.RESULTS if name in summary}
    # The run knows more than its model, such as how the model was found.
    return {**describe_model(steps[-1]), **summary, **rules, **files, **verified}


def is_whole(path: UPath) -> bool:
    """Return whether a run's results, a model or an output are undamaged."""
    return not any(_faults(RunFolder(path), with_work=False))


def _additions(group: UPath) -> list[str]:
    """Return a notice for each attribute that another program has put on the group."""
    names = sorted(set(read_attributes(group)) - {ATTRIBUTE})
    return [f"{group} has the attribute {name!r}, which dmelm did not write" for name in names]


def _changed_files(folder: RunFolder, summary: dict[str, Any]) -> Iterator[str]:
    for name in ("report", "markers"):
        written = summary.get(f"{name}_checksum")
        if written and file_checksum(folder.result(name)) != written:
            yield f"{folder.result(name)} differs from what was written"


def _faults(folder: RunFolder, with_work: bool = True) -> Iterator[str]:
    """Yield what is missing or damaged in a run's folder, a model or an output."""
    summary = folder.read()
    if not is_unchanged(summary) or (not summary and folder.model_header()):
        yield f"{folder.summary} is missing or differs from what was written"
        return
    if summary and summary.get("status") != "complete":
        yield "the run has not finished"
        return
    yield from _changed_files(folder, summary)
    results = [folder.result(name) for name in folder.RESULTS if name in summary]
    work = [folder.work / name for name in summary.get("work", ())] if with_work else []
    has_seals = not migrations.is_format_1_summary(summary)
    for path in [*results, *work] or [folder.path]:
        try:
            if not exists(path):
                yield f"{path} is missing"
            elif "status" in read_header(path):
                Output(path).finished_names()
                yield from filter(None, faults_of(Output(path)))
                yield from (fault for *_, fault in Output(path).coordinate_faults())
            elif is_folder(path):
                verify_record(path)
            elif path.suffix in (".parquet", ".npy") and has_seals and not matches_seal(path):
                yield f"{path} is damaged"
        except DamagedError as error:
            yield str(error)
