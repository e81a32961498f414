"""Commands that use a trained model."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError

if TYPE_CHECKING:
    from pipeline_alex.serving.model import Model


class Preference(StrEnum):
    precision = "precision"
    balanced = "balanced"
    recall = "recall"


Images = Annotated[
    list[Path], Argument(metavar="IMAGES...", help="Files, or folders to search recursively.")
]
Out = Annotated[Path, Option(help="The file to write.", dir_okay=False)]
ModelFile = Annotated[
    Path | None,
    Option("--model", help="A model file, a release or a git revision. By default, model.pt."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Trust = Annotated[
    list[str] | None,
    Option(metavar="MODULE:FUNCTION", help="Let the model import this encoder of your own."),
]


def open_model(name: Path | None, device: str, trust: list[str] | None) -> "Model":
    from pipeline_alex.serving.opening import open_named_model

    return open_named_model(name, device, trust)


def embed(
    images: Images, out: Out, model: ModelFile = None, device: Device = "auto", trust: Trust = None
) -> None:
    """Write `paths` and `embeddings` to an .npz file."""
    from pipeline_alex.serving.batch import find_images, write_embeddings
    from pipeline_alex.serving.outputs import check_output

    check_output(out, "embed")
    write_embeddings(open_model(model, device, trust), find_images(images, out), out)


def predict(
    images: Images,
    out: Out,
    top: Annotated[int, Option(min=1, help="Classes per image.")] = 3,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Write each image's class, or its tags, with confidences to a CSV file."""
    from pipeline_alex.serving.batch import find_images, write_predictions
    from pipeline_alex.serving.outputs import check_output

    check_output(out, "predict")
    write_predictions(open_model(model, device, trust), find_images(images, out), out, top)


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
    from pipeline_alex.serving.groups import write_groups
    from pipeline_alex.serving.outputs import check_output

    check_output(out, "group")
    write_groups(open_model(model, device, trust), images, out, prefer.value)


def compare(
    first: Annotated[Path, Argument(metavar="A")],
    second: Annotated[Path, Argument(metavar="B")],
    images: Annotated[
        Path | None, Option(help="Labelled images. By default, this project's test split.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Say whether two models differ by more than noise, on photos that neither learnt from.

    Each is a model file, a release or a git revision.
    """
    from pipeline_alex.evaluation.compare import compare_models

    a, b = (open_model(name, "cpu", trust) for name in (first, second))
    found = compare_models(a, b, images, device).replace(a=str(first), b=str(second))
    print(found.model_dump_json() if as_json else "\n".join(found.lines()))


def release(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder, or an earlier release.")],
    force: Annotated[
        bool, Option("--force", help="Replace what is in DIR, with no comparison.")
    ] = False,
    images: Annotated[
        Path | None, Option(help="Labelled images to score on. By default, the test split.")
    ] = None,
    model: ModelFile = None,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Write the model and today's catalogue to a folder that runs without torch.

    A model that is worse than the one in DIR is refused.
    """
    from pipeline_alex.releasing.folder import check_place
    from pipeline_alex.workspace import Project

    check_place(project := Project.open(), folder)
    opened = open_model(model, "cpu" if model and model.is_dir() else device, trust)

    from pipeline_alex.releasing.release import release as write_release

    write_release(project, opened, folder, images, device, force=force, is_named=bool(model))


def onnx(out: Out, model: ModelFile = None, trust: Trust = None) -> None:
    """Write the model, with its preprocessing, as ONNX."""
    from pipeline_alex.serving.onnx import export_onnx
    from pipeline_alex.serving.outputs import check_output
    from pipeline_alex.serving.torch_model import TorchModel

    check_output(out, "export onnx")
    if not isinstance(opened := open_model(model, "cpu", trust), TorchModel):
        raise PipelineError(f"{model} is a release, and has its ONNX file. Name a model file.")
    export_onnx(opened, out)


def whole_model(out: Out, model: ModelFile = None) -> None:
    """Write an archived model, or a snapshot, as one file that needs no other."""
    from pipeline_alex.models.checkpoint import Checkpoint
    from pipeline_alex.serving.opening import model_path
    from pipeline_alex.serving.outputs import check_output

    check_output(out, "export model")
    if (path := model_path(model)).is_dir():
        raise PipelineError(f"{path} is a folder, and a release keeps no model.pt. Name a file.")
    Checkpoint.read(path).save(out)
    log.info(f"wrote {out}")


def add_to(app: typer.Typer, export: typer.Typer) -> None:
    example = "Example: pipeline-alex "
    app.command(epilog=example + "embed photos --out embeddings.npz")(embed)
    app.command(epilog=example + "predict photos --out predictions.csv")(predict)
    app.command(epilog=example + "group photos --out groups.csv")(group)
    app.command(epilog=example + "compare old.pt results/train/model.pt")(compare)
    app.command(epilog=example + "release ../live")(release)
    export.command(epilog=example + "export onnx --out model.onnx")(onnx)
    exporting = example + "export model --model results/archive/RUN/model.pt --out old.pt"
    export.command("model", epilog=exporting)(whole_model)
