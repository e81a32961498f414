"""The command line. Each command imports what it needs when it runs, so that help is instant."""

import io
import sys
from typing import Annotated

import typer

from pipeline_alex.cli import catalogue_commands, model_commands, project_commands
from pipeline_alex.console import front_door
from pipeline_alex.machine import spare_garbage_collection

_PLAIN = {"no_args_is_help": True, "rich_markup_mode": None, "add_completion": False}
app = typer.Typer(
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    **_PLAIN,  # type: ignore[arg-type]
)
export = typer.Typer(
    help="Write a shop's import file, the model as ONNX or one file, or Theano-era batches.",
    epilog="Example: pipeline-alex export onnx --out model.onnx",
    **_PLAIN,  # type: ignore[arg-type]
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"pipeline-alex {version('pipeline-alex')}")
        raise typer.Exit


@app.callback(epilog="Example: pipeline-alex init shop --images photos --task match")
def _pipeline_alex(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """A folder of images in; a trained, evaluated, versioned model out."""


project_commands.add_to(app, export)
catalogue_commands.add_to(app)
model_commands.add_to(app, export)
app.add_typer(export, name="export")


def main() -> None:
    spare_garbage_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    with front_door():
        app(prog_name="pipeline-alex")
