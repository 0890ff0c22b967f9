"""What a run folder or a stored model holds, and whether all of it still reads."""

from collections.abc import Iterator
from typing import Any

from dmelm.engine.write import faults_of
from dmelm.errors import DamagedError
from dmelm.estimators.base import fitted_record
from dmelm.jobs.features import describe_rules
from dmelm.jobs.summary import describe_model
from dmelm.persistence import load, steps_of
from dmelm.storage.inputs.parquet_files import is_intact
from dmelm.storage.outputs import Output
from dmelm.storage.paths import absolute
from dmelm.storage.records import read_header, verify_record
from dmelm.storage.run_folder import RunFolder

LISTED_FAULTS = 20


def describe(path: str, verify: bool) -> dict[str, Any]:
    folder = RunFolder(absolute(path))
    summary = folder.read()
    if summary and not folder.is_complete() and not verify:
        return summary
    if verify and (faults := list(_faults(folder, summary))):
        more = [f"and {len(faults) - LISTED_FAULTS:,} more"] if faults[LISTED_FAULTS:] else []
        advice = "the command that made it mends it when run again"
        raise DamagedError(
            "\n  ".join([f"{path} is not whole; {advice}", *faults[:LISTED_FAULTS], *more])
        )
    verified = {"verified": "all of it reads as it was written"} if verify else {}
    if "status" in read_header(folder.path):
        arrays = Output(folder.path).finished_names()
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
    return {**summary, **describe_model(steps[-1]), **rules, **files, **verified}


def _faults(folder: RunFolder, summary: dict[str, Any]) -> Iterator[str]:
    """Yield what is missing or damaged. With no `summary`, the folder is a model or an output."""
    if summary and not folder.is_complete():
        yield "the run has not finished"
        return
    results = [folder.result(name) for name in folder.RESULTS if name in summary]
    work = [folder.work / name for name in summary.get("work", ())]
    for path in [*results, *work] or [folder.path]:
        try:
            if not path.exists():
                yield f"{path} is missing"
            elif "status" in read_header(path):
                Output(path).finished_names()
                yield from filter(None, faults_of(Output(path)))
            elif path.is_dir():
                verify_record(path)
            elif path.suffix == ".parquet" and not is_intact(path):
                yield f"{path} is damaged"
        except DamagedError as error:
            yield str(error)
