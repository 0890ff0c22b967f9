"""The commands. Heavy imports wait inside them, which keeps `dmelm --help` quick."""

from pathlib import Path
from typing import Annotated, Any, Protocol

import typer

from dmelm.cli import options
from dmelm.cli.cluster import ClusterSettings, connected, explaining_lost_workers
from dmelm.cli.messages import explaining_errors, print_summary, stderr
from dmelm.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class Job(Protocol):
    def run(self) -> dict[str, Any]: ...


def _run(job: Job, cluster: ClusterSettings, as_json: bool) -> None:
    from dmelm.cli.progress import showing_progress

    with connected(cluster), showing_progress(stderr), explaining_lost_workers():
        summary = job.run()
    print_summary(summary, as_json)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"dmelm {__version__}")
        raise typer.Exit


@app.callback()
def dmelm(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Manifold learning and closed-form neural networks on data of any size."""


@app.command()
def embed(
    input_path: options.Input,
    out: options.RunFolder,
    dim: Annotated[str, typer.Option(metavar="N|auto", help="Coordinates to find.")] = "2",
    neighbors: Annotated[int | None, typer.Option(help="Neighbours in a patch.")] = None,
    landmarks: Annotated[
        str | None, typer.Option(metavar="N|all", help="Landmarks, or every row.")
    ] = None,
    layout: Annotated[
        str | None, typer.Option(metavar="NAME", help="auto, ltsa, isomap or tsne.")
    ] = None,
    members: options.Members = None,
    standardize: Annotated[
        bool, typer.Option("--standardize", help="Scale columns that are in different units.")
    ] = False,
    color_by: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Colour the report by an array, a column or a file."),
    ] = None,
    image_shape: Annotated[
        str | None,
        typer.Option(metavar="H,W[,3]", help="Rows are images: lay thumbnails over the report."),
    ] = None,
    array: options.ArrayName = None,
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    workers: options.Workers = None,
    memory_limit: options.MemoryLimit = None,
    scheduler: options.Scheduler = None,
    scheduler_file: options.SchedulerFile = None,
) -> None:
    """Find coordinates for every row, a model that places new rows, and a report."""
    from dmelm.pipeline.embed import EmbedJob, EmbedSettings

    with explaining_errors():
        cluster = ClusterSettings(workers, memory_limit, scheduler, scheduler_file)
        parameters = options.parameters(
            assignments,
            n_components=options.parsed(dim),
            n_neighbors=neighbors,
            n_landmarks=options.parsed(landmarks),
            layout=layout,
            n_members=members,
            standardize=standardize,
            random_state=seed,
        )
        settings = EmbedSettings(
            input_path, out, parameters, array, color_by, options.shape(image_shape), overwrite
        )
        _run(EmbedJob(settings), cluster, as_json)


@app.command()
def fit(
    input_path: options.Input,
    target: Annotated[list[str], options.TARGET],
    out: options.RunFolder,
    model: Annotated[str, typer.Option(metavar="NAME", help="elm, hfsr or llm.")] = "hfsr",
    task: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="regression or classification; guessed if not given."),
    ] = None,
    hidden: Annotated[int | None, typer.Option(help="Units in the last layer.")] = None,
    members: options.Members = None,
    split: Annotated[
        str | None, typer.Option(metavar="time|group:COLUMN", help="Which rows to hold out.")
    ] = None,
    array: options.ArrayName = None,
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    workers: options.Workers = None,
    memory_limit: options.MemoryLimit = None,
    scheduler: options.Scheduler = None,
    scheduler_file: options.SchedulerFile = None,
) -> None:
    """Fit a regressor or a classifier, and report its held-out error."""
    from dmelm.pipeline.fit import FitJob, FitSettings

    with explaining_errors():
        cluster = ClusterSettings(workers, memory_limit, scheduler, scheduler_file)
        parameters = options.parameters(assignments, n_hidden=hidden, random_state=seed)
        settings = FitSettings(
            input_path, out, target, parameters, model, task, members, split, array, overwrite
        )
        _run(FitJob(settings), cluster, as_json)


@app.command()
def apply(
    model: options.Model,
    input_path: options.Input,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .zarr, .npy, .parquet or .csv.")],
    trust: Annotated[
        bool, typer.Option("--trust", help="Add each row's trust, from 0 to 1.")
    ] = False,
    array: options.ArrayName = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    workers: options.Workers = None,
    memory_limit: options.MemoryLimit = None,
    scheduler: options.Scheduler = None,
    scheduler_file: options.SchedulerFile = None,
) -> None:
    """Apply a stored model to new rows."""
    from dmelm.pipeline.apply import ApplyJob, ApplySettings

    with explaining_errors():
        cluster = ClusterSettings(workers, memory_limit, scheduler, scheduler_file)
        _run(
            ApplyJob(ApplySettings(model, input_path, out, array, trust, overwrite)),
            cluster,
            as_json,
        )


@app.command()
def score(
    model: options.Model,
    input_path: options.Input,
    target: Annotated[list[str] | None, options.TARGET] = None,
    array: options.ArrayName = None,
    as_json: options.Json = False,
    workers: options.Workers = None,
    memory_limit: options.MemoryLimit = None,
    scheduler: options.Scheduler = None,
    scheduler_file: options.SchedulerFile = None,
) -> None:
    """Measure a stored model on the rows of a file."""
    from dmelm.pipeline.score import ScoreJob

    with explaining_errors():
        cluster = ClusterSettings(workers, memory_limit, scheduler, scheduler_file)
        _run(ScoreJob(model, input_path, array, target or ()), cluster, as_json)


@app.command()
def info(model: options.Model, as_json: options.Json = False) -> None:
    """Say what a run's folder or a stored model holds."""
    from dmelm.pipeline.info import describe

    with explaining_errors():
        print_summary(describe(model), as_json)


def main() -> None:
    app(prog_name="dmelm")
