"""The commands. Heavy imports wait inside them, which keeps `dmelm --help` quick."""

from inspect import Signature, getdoc
from typing import Annotated, Any

import typer

from dmelm.cli.messages import explaining_errors, print_export, print_json, print_summary
from dmelm.cli.options import parameters, values
from dmelm.cli.stopping import run_until_stopped
from dmelm.jobs import settings
from dmelm.jobs.settings import Cluster, Input, Invocation
from dmelm.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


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


def _add_command(name: str, step: type[settings.BaseStep]) -> None:
    """Add the command that runs a workflow of this one step."""

    def command(**flags: Any) -> None:
        with explaining_errors():
            from dmelm.cli.executing import run_flags

            workflow = {
                "input": values(Input, flags),
                "steps": [{"command": name, **values(step, flags)}],
                "cluster": values(Cluster, flags),
            }
            run_flags(workflow, Invocation(**values(Invocation, flags)))

    writes = "out" in step.model_fields
    invocation = [flag for flag in parameters(Invocation) if writes or flag.name != "overwrite"]
    reading = parameters(Input, fits=issubclass(step, settings.FittingStep))
    flags = [*parameters(step), *invocation, *reading, *parameters(Cluster)]
    vars(command)["__signature__"] = Signature(flags)
    app.command(name, help=getdoc(step))(command)


def run(**flags: Any) -> None:
    """Run the steps of a workflow file. Cluster flags replace its cluster section."""
    with explaining_errors():
        from dmelm.cli.executing import run_file

        run_file(flags["workflow"], values(Cluster, flags), Invocation(**values(Invocation, flags)))


for _step in (settings.Embed, settings.Fit, settings.Apply, settings.Score):
    _add_command(_step.__name__.lower(), _step)
vars(run)["__signature__"] = Signature([*parameters(settings.Run), *parameters(Cluster)])
app.command()(run)


@app.command()
def info(
    model: Annotated[
        str, typer.Argument(metavar="DIR", help="A run's folder, a model.zarr or a zarr output.")
    ],
    verify: Annotated[
        bool, typer.Option("--verify", help="Read it through, and name what is missing or damaged.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help=settings.JSON_HELP)] = False,
) -> None:
    """Say what a run's folder or a stored model holds."""
    with explaining_errors():
        from dmelm.jobs.info import describe

        summary = describe(model, verify)
        print_summary(summary, quiet=as_json)
        if as_json:
            print_json(summary)


@app.command()
def export(
    model: Annotated[str, typer.Argument(metavar="DIR", help=settings.MODEL_HELP)],
    out: Annotated[str, typer.Option("--out", metavar="FILE", help="An .onnx file.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help=settings.JSON_HELP)] = False,
) -> None:
    """Write a stored model as an ONNX file, with its preprocessing inside."""
    with explaining_errors():
        from dmelm.jobs.export import export_model

        summary = export_model(model, out, overwrite)
        if as_json:
            print_json(summary)
        else:
            print_export(summary)


def main() -> None:
    # dmelm expands globs itself. On Windows, typer would expand even a quoted one.
    run_until_stopped(lambda: app(prog_name="dmelm", windows_expand_args=False))
