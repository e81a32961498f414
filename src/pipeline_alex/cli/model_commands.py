"""Commands that use a trained model."""

import os
from enum import StrEnum
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError

if TYPE_CHECKING:
    from pipeline_alex.inference.model import Model


class Preference(StrEnum):
    precision = "precision"
    balanced = "balanced"
    recall = "recall"


Images = Annotated[
    list[Path], Argument(metavar="IMAGES...", help="Files, or folders to search recursively.")
]
Out = Annotated[Path, Option(help="The file to write.", dir_okay=False)]
ModelFile = Annotated[Path | None, Option("--model", help="By default, this project's model.pt.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Trust = Annotated[
    list[str] | None,
    Option(metavar="MODULE:FUNCTION", help="Let the model import this encoder of your own."),
]


def _open(path: Path | None, device: str, trust: list[str] | None) -> "Model":
    from pipeline_alex import load
    from pipeline_alex.config.loading import CONFIG_FILE
    from pipeline_alex.workspace import Project

    if path is None and CONFIG_FILE.is_file():
        trust = [*(trust or ()), *Project.open().config.train.model_names]
    return load(path or "results/train/model.pt", device=device, trust=trust or ())


def embed(
    images: Images, out: Out, model: ModelFile = None, device: Device = "auto", trust: Trust = None
) -> None:
    """Write `paths` and `embeddings` to an .npz file."""
    from pipeline_alex.inference.batch import find_images, write_embeddings

    write_embeddings(_open(model, device, trust), find_images(images, out), out)


def predict(
    images: Images,
    out: Out,
    top: Annotated[int, Option(min=1, help="Classes per image.")] = 3,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Write each image's class and confidence to a CSV file."""
    from pipeline_alex.inference.batch import find_images, write_predictions

    write_predictions(_open(model, device, trust), find_images(images, out), out, top)


class _SearchCommand(TyperCommand):
    """A shell expands `--gallery *.jpg` to many words. No other spare word joins the gallery."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        after_gallery: list[str] = []
        for place, word in enumerate(args):
            if word.partition("=")[0] == "--gallery":
                following = args[place + (1 if "=" in word else 2) :]
                after_gallery += takewhile(lambda other: not other.startswith("-"), following)
        rest = super().parse_args(ctx, args)
        spare = list(ctx.params["more"] or ())
        if spare and list(map(Path, spare)) != list(map(Path, after_gallery)):
            ctx.fail(
                f"search takes one query, so it cannot tell what {spare[0]} is for. Search for one "
                "image at a time, or write: search QUERY --gallery A B"
            )
        return rest


def search(
    query: Annotated[Path, Argument(metavar="QUERY", help="An image.")],
    gallery: Annotated[list[Path], Option(help="Files or folders to search in.")],
    more: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    top: Annotated[int, Option(min=1, help="How many to print.")] = 10,
    draw: Annotated[Path | None, Option(help="Also draw them, to a .png or .jpg file.")] = None,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Print the gallery's nearest images, best first, with their cosines."""
    from pipeline_alex.inference import search as searching

    places = gallery + (more or [])
    found = searching.search(_open(model, device, trust), query, places, top, draw)
    for path, cosine in found.nearest:
        typer.echo(os.fsencode(f"{cosine:.4f}\t{path}"))
    if found.remark:
        log.info(found.remark)


def group(
    images: Images,
    out: Out,
    prefer: Annotated[
        Preference, Option(help="precision: fewer wrong pairs; recall: fewer missed ones.")
    ] = Preference.balanced,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Write which images show the same item to a CSV file."""
    from pipeline_alex.inference.groups import write_groups

    write_groups(_open(model, device, trust), images, out, prefer.value)


def compare(
    first: Annotated[Path, Argument(metavar="A.pt")],
    second: Annotated[Path, Argument(metavar="B.pt")],
    images: Annotated[
        Path | None, Option(help="Labelled images. By default, this project's test split.")
    ] = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Say whether two models differ by more than noise."""
    from pipeline_alex.dataset.survey import images_root
    from pipeline_alex.inference import compare as comparing
    from pipeline_alex.packing.packed import Packed
    from pipeline_alex.tasks import task_named
    from pipeline_alex.workspace import Project

    a, b = (_open(path, device, trust) for path in (first, second))
    if images:
        test = comparing.TestSet.of_folder(images, task_named(a.task))
    elif Path("results/pack").is_dir():
        project = Project.open()
        data = Packed(project.results("pack"))
        test = comparing.TestSet.of_project(
            data, images_root(project.images), project.results("index")
        )
    else:
        raise PipelineError(
            "there are no test images here. Run this in a project, or give --images."
        )
    print("\n".join(comparing.compare(a, b, test)))


def onnx(out: Out, model: ModelFile = None, trust: Trust = None) -> None:
    """Write the model, with its preprocessing, as ONNX."""
    from pipeline_alex.inference.onnx import export_onnx

    export_onnx(_open(model, "cpu", trust), out)


def add_to(app: typer.Typer, export: typer.Typer) -> None:
    example = "Example: pipeline-alex "
    app.command(epilog=example + "embed photos --out embeddings.npz")(embed)
    app.command(epilog=example + "predict photos --out predictions.csv")(predict)
    searching = example + "search red.jpg --gallery photos --draw found.png"
    app.command(cls=_SearchCommand, epilog=searching)(search)
    app.command(epilog=example + "group photos --out groups.csv")(group)
    app.command(epilog=example + "compare old.pt results/train/model.pt")(compare)
    export.command(epilog=example + "export onnx --out model.onnx")(onnx)
