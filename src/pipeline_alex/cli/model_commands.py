"""Commands that use a trained model."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pipeline_alex.console import log

if TYPE_CHECKING:
    from pipeline_alex.serving.model import Model

_OWN_MODEL = Path("results/train/model.pt")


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


def open_model(path: Path | None, device: str, trust: list[str] | None) -> "Model":
    from pipeline_alex.config.loading import CONFIG_FILE
    from pipeline_alex.serving.model import Model
    from pipeline_alex.workspace import Project

    if path is None and CONFIG_FILE.is_file():
        trust = [*(trust or ()), *Project.open().config.train.model_names]
    return Model(path or _OWN_MODEL, device, trust or ())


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
    first: Annotated[Path, Argument(metavar="A.pt")],
    second: Annotated[Path, Argument(metavar="B.pt")],
    images: Annotated[
        Path | None, Option(help="Labelled images. By default, this project's test split.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    device: Device = "auto",
    trust: Trust = None,
) -> None:
    """Say whether two models differ by more than noise, on photos that neither learnt from."""
    from pipeline_alex.evaluation.compare import compare_files

    found = compare_files(first, second, images, device, trust or ())
    print(found.model_dump_json() if as_json else "\n".join(found.lines()))


def onnx(out: Out, model: ModelFile = None, trust: Trust = None) -> None:
    """Write the model, with its preprocessing, as ONNX."""
    from pipeline_alex.serving.onnx import export_onnx
    from pipeline_alex.serving.outputs import check_output

    check_output(out, "export onnx")
    export_onnx(open_model(model, "cpu", trust), out)


def whole_model(out: Out, model: ModelFile = None) -> None:
    """Write an archived model, or a snapshot, as one file that needs no other."""
    from pipeline_alex.models.checkpoint import Checkpoint
    from pipeline_alex.serving.outputs import check_output

    check_output(out, "export model")
    Checkpoint.read(model or _OWN_MODEL).save(out)
    log.info(f"wrote {out}")


def add_to(app: typer.Typer, export: typer.Typer) -> None:
    example = "Example: pipeline-alex "
    app.command(epilog=example + "embed photos --out embeddings.npz")(embed)
    app.command(epilog=example + "predict photos --out predictions.csv")(predict)
    app.command(epilog=example + "group photos --out groups.csv")(group)
    app.command(epilog=example + "compare old.pt results/train/model.pt")(compare)
    export.command(epilog=example + "export onnx --out model.onnx")(onnx)
    exporting = example + "export model --model results/archive/RUN/model.pt --out old.pt"
    export.command("model", epilog=exporting)(whole_model)
