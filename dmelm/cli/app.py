"""The commands. Heavy imports wait inside them, which keeps `dmelm --help` quick."""

from typing import Annotated, Any

import typer

from dmelm.cli import options
from dmelm.cli.messages import explaining_errors, print_json, print_summary
from dmelm.cli.options import Flags, with_groups
from dmelm.cli.stopping import run_until_stopped
from dmelm.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _run_step(
    path: str, read_as: Flags, cluster: Flags, running: Flags, overwrite: bool = False, **step: Any
) -> None:
    """Flags make a workflow of one step."""
    with explaining_errors():
        from dmelm.cli.executing import run_flags

        if "set" in step:
            step["set"] = options.assigned(step["set"])
        workflow = {
            "input": {"path": path, **read_as},
            "steps": [options.given(step)],
            "cluster": cluster,
        }
        run_flags(workflow, overwrite, **running)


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
@with_groups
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
        typer.Option(metavar="NAME", help="Colour the report by a column, an array or a file."),
    ] = None,
    image_shape: Annotated[
        str | None,
        typer.Option(metavar="H,W[,3]", help="Rows are images: lay thumbnails over the report."),
    ] = None,
    keep: options.Keep = None,
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    *,
    reading: Flags,
    preparing: Flags,
    cluster: Flags,
    running: Flags,
) -> None:
    """Find coordinates for every row, a model that places new rows, and a report."""
    _run_step(
        input_path,
        reading | preparing,
        cluster,
        running,
        overwrite,
        command="embed",
        out=out,
        dim=options.parsed(dim),
        neighbors=neighbors,
        landmarks=options.parsed(landmarks),
        layout=layout,
        members=members,
        standardize=standardize,
        color_by=color_by,
        image_shape=options.sides(image_shape),
        keep=keep,
        seed=seed,
        set=assignments,
    )


@app.command()
@with_groups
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
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    *,
    reading: Flags,
    preparing: Flags,
    cluster: Flags,
    running: Flags,
) -> None:
    """Fit a regressor or a classifier, and report its held-out error."""
    _run_step(
        input_path,
        reading | preparing,
        cluster,
        running,
        overwrite,
        command="fit",
        out=out,
        target=target,
        model=model,
        task=task,
        hidden=hidden,
        members=members,
        split=split,
        seed=seed,
        set=assignments,
    )


@app.command()
@with_groups
def apply(
    model: options.Model,
    input_path: options.Input,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .zarr, .npy, .parquet or .csv.")],
    keep: options.Keep = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Add each row's trust, from 0 to 1.")
    ] = False,
    overwrite: options.Overwrite = False,
    *,
    reading: Flags,
    cluster: Flags,
    running: Flags,
) -> None:
    """Apply a stored model to new rows."""
    step = {"command": "apply", "model": model, "out": out, "keep": keep, "trust": trust}
    _run_step(input_path, reading, cluster, running, overwrite, **step)


@app.command()
@with_groups
def score(
    model: options.Model,
    input_path: options.Input,
    target: Annotated[list[str] | None, options.TARGET] = None,
    *,
    reading: Flags,
    cluster: Flags,
    running: Flags,
) -> None:
    """Measure a stored model on the rows of a file."""
    _run_step(input_path, reading, cluster, running, command="score", model=model, target=target)


@app.command()
@with_groups
def run(
    workflow: Annotated[
        str, typer.Argument(metavar="WORKFLOW.toml", help="The input, the steps and the cluster.")
    ],
    overwrite: options.Overwrite = False,
    *,
    cluster: Flags,
    running: Flags,
) -> None:
    """Run the steps of a workflow file. Cluster flags replace its cluster section."""
    with explaining_errors():
        from dmelm.cli.executing import run_file

        run_file(workflow, cluster, overwrite, **running)


@app.command()
def info(
    model: Annotated[
        str, typer.Argument(metavar="DIR", help="A run's folder, a model.zarr or a zarr output.")
    ],
    verify: Annotated[
        bool, typer.Option("--verify", help="Read it through, and name what is missing or damaged.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Say what a run's folder or a stored model holds."""
    with explaining_errors():
        from dmelm.jobs.info import describe

        summary = describe(model, verify)
        print_summary(summary, quiet=as_json)
        if as_json:
            print_json(summary)


def main() -> None:
    run_until_stopped(lambda: app(prog_name="dmelm"))
