"""Commands that use a trained model."""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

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
    from pipeline_alex.stages.project import Project

    if path is None and CONFIG_FILE.is_file():
        trust = [*(trust or ()), *Project.open().config.train.model_names]
    return load(path or "results/train/model.pt", device=device, trust=trust or ())


def _find(images: list[Path], out: Path | None) -> list[str]:
    from pipeline_alex.inference.answers import find_images

    paths = find_images(images)
    if out and out.exists() and any(os.path.exists(p) and out.samefile(p) for p in paths):
        raise PipelineError(f"{out} is one of the images. Name another file to write.")
    return paths


def embed(
    images: Images, out: Out, model: ModelFile = None, device: Device = "auto", trust: Trust = None
) -> None:
    """Write `paths` and `embeddings` to an .npz file."""
    from pipeline_alex.inference.answers import write_embeddings

    write_embeddings(_open(model, device, trust), _find(images, out), out)


def predict(
    images: Images,
    out: Out,
    top: Annotated[int, Option(min=1, help="Classes per image.")] = 3,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Write each image's class and confidence to a CSV file."""
    from pipeline_alex.inference.answers import write_predictions

    write_predictions(_open(model, device, trust), _find(images, out), out, top)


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
    from pipeline_alex.inference.gallery import draw_results, gallery_embeddings, nearest

    places = gallery + (more or [])  # a shell expands --gallery *.jpg to many words
    opened = _open(model, device, trust)
    wanted = opened.embed(query)[0]
    _find([query], draw)
    paths, embeddings = gallery_embeddings(opened, places, _find(places, draw))
    found = [
        (paths[r], float(c)) for r, c in zip(*nearest(embeddings, wanted, top + 1), strict=True)
    ]
    for path, cosine in found[:top]:
        typer.echo(os.fsencode(f"{cosine:.4f}\t{path}"))
    best = next((cosine for path, cosine in found if not query.samefile(path)), -1.0)
    if best < (least := opened.calibration.get("same_item_cosine", -1.0)):
        log.info(f"No other image is close enough to be the same product, which takes {least:.2f}.")
    if draw:
        draw_results(query, found[:top], draw)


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
    from pipeline_alex.inference.answers import check_can_group, write_groups
    from pipeline_alex.inference.gallery import gallery_embeddings

    opened, paths = _open(model, device, trust), _find(images, out)
    check_can_group(opened, len(paths))
    write_groups(opened, *gallery_embeddings(opened, images, paths), out, prefer.value)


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
    from pipeline_alex.data.packed import Packed
    from pipeline_alex.data.survey import images_root
    from pipeline_alex.inference import compare as comparing
    from pipeline_alex.stages.project import Project

    a, b = (_open(path, device, trust) for path in (first, second))
    if images:
        test = comparing.TestSet.of_folder(images, a.task)
    elif Path("results/pack").is_dir():
        project = Project.open()
        data = Packed(project.results("pack"))
        test = comparing.TestSet.of_project(data, images_root(project.images))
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
    app.command(epilog=example + "search red.jpg --gallery photos --draw found.png")(search)
    app.command(epilog=example + "group photos --out groups.csv")(group)
    app.command(epilog=example + "compare old.pt results/train/model.pt")(compare)
    export.command(epilog=example + "export onnx --out model.onnx")(onnx)
