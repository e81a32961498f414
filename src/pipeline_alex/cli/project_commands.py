"""Commands that make a project, look at images, and run stages."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pipeline_alex.config.schema import TaskName
from pipeline_alex.engine.table import STAGES

Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, read as YAML. May be repeated."),
]


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The project folder to make.")],
    images: Annotated[Path, Option(help="A folder of images, or a table of them.")],
    task: Annotated[TaskName | None, Option(help="May be left out with a recipe.")] = None,
    recipe: Annotated[
        str | None,
        Option(help="alexnet, alexnet-pairs, bn-inception, convnet, linear-eamsgd or speedrun."),
    ] = None,
    assignments: Assignments = None,
    minutes: Annotated[
        int,
        Option(min=1, max=10_000, help="Time limit to aim for. More time gives a better model."),
    ] = 15,
    classes: Annotated[
        str, Option(metavar="NAME,NAME", help="Class names in English, for images with no labels.")
    ] = "",
) -> None:
    """Make a project, with settings that suit the images and this machine."""
    from pipeline_alex.project.init import create_project

    create_project(folder, images, task, recipe, assignments or [], minutes, classes)


def inspect(
    images: Annotated[Path, Argument(metavar="IMAGES", help="A folder of images, or a table.")],
    task: Annotated[
        TaskName | None, Option(help="By default, guessed from the number of images per label.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Count and audit images, without making a project."""
    from pipeline_alex.project.inspection import inspect_images

    print("\n".join(inspect_images(images, task, assignments or [])))


def status() -> None:
    """Say which stages are due, and why, and whether assign's decisions have drifted."""
    from pipeline_alex.console import log
    from pipeline_alex.engine.plan import make_plan
    from pipeline_alex.matching.assign_log import ASSIGN_LOG
    from pipeline_alex.project.upgrade import includes_installed_rules
    from pipeline_alex.workspace import Project

    plan = make_plan(Project.open(), dry=True)
    for notice in plan.notices:
        log.warning(notice)
    if not includes_installed_rules(plan.project.root):
        log.warning(
            "the Snakefile does not include this version's rules, so Snakemake cannot run the "
            "stages. Run `pipeline-alex upgrade` once."
        )
    due = (f"{stage}: {why}" for stage, why in plan.due.items())
    print("\n".join(due) or "Everything is up to date.")
    if ASSIGN_LOG.is_file():
        from pipeline_alex.project.drift import drift_notice

        if drift := drift_notice(plan.project):
            print(drift)


def upgrade(
    minutes: Annotated[
        int | None,
        Option(
            min=1,
            max=10_000,
            help="Also write the encoder settings that init would for this time limit. "
            "The next run then trains a new model.",
        ),
    ] = None,
) -> None:
    """Replace this project's Snakefile, dvc.yaml and profiles with the installed version's.

    It keeps a copy of each file that it replaces, and shows the difference.
    """
    from pipeline_alex.project.upgrade import upgrade_project

    changes = upgrade_project(Path())
    if minutes:
        from pipeline_alex.project.editing import take_budget

        changes += take_budget(Path(), minutes)
    print("\n".join(changes) or "The workflow files are up to date.")


def set_(
    assignments: Annotated[list[str], Argument(metavar="KEY=VALUE...", help="Read as YAML.")],
) -> None:
    """Change settings in config/config.yaml. The file keeps its comments."""
    from pipeline_alex.config.loading import parse_assignments
    from pipeline_alex.project.editing import change_settings

    changes = change_settings(Path(), parse_assignments(assignments))
    print("\n".join(changes) or "Those are the settings already.")


def batches(
    out: Annotated[Path, Option(help="A new folder.")],
    batch_size: Annotated[
        int | None, Option(min=1, help="By default 256, or the size of the smallest split.")
    ] = None,
) -> None:
    """Write equal (3, H, W, N) batches, with labels and mean, for Theano-era code."""
    from pipeline_alex.engine.runner import bring_up_to_date
    from pipeline_alex.packing.packed import Packed
    from pipeline_alex.packing.summaries import MEAN
    from pipeline_alex.packing.theano import check_new_folder, write_theano_batches
    from pipeline_alex.workspace import Project

    check_new_folder(out)
    project = Project.open()
    bring_up_to_date(project, "mean")
    mean = project.results("mean") / MEAN
    write_theano_batches(Packed(project.results("pack")), project.task, mean, out, batch_size)


class ImportFormat(StrEnum):
    magento = "magento"
    shopify = "shopify"
    woocommerce = "woocommerce"
    plain = "plain"


def labels(
    out: Annotated[Path, Option(help="The .csv file to write.", dir_okay=False)],
    form: Annotated[
        ImportFormat | None, Option("--format", help="By default, the one that the project reads.")
    ] = None,
    photos_url: Annotated[
        str | None, Option(metavar="URL", help="Where you will put the photos. Shopify needs it.")
    ] = None,
) -> None:
    """Write what review has settled and the shop does not yet know, as its import file."""
    from pipeline_alex.console import log
    from pipeline_alex.exporting.labels import export_labels
    from pipeline_alex.workspace import Project

    if by_hand := export_labels(Project.open(), out, form and form.value, photos_url):
        log.info("Left to do by hand:")
        print("\n".join(by_hand))


def _stage_command(stage: str) -> Callable[..., None]:
    def command(
        fresh: Annotated[bool, Option("--fresh", help="Redo it even if it is up to date.")] = False,
        cores: Annotated[
            int | None, Option(min=1, help="The most cores that packing uses.")
        ] = None,
    ) -> None:
        from pipeline_alex.engine.runner import bring_up_to_date
        from pipeline_alex.workspace import Project

        bring_up_to_date(Project.open(), stage, fresh=fresh, cores=cores)

    return command


def add_to(app: typer.Typer, export: typer.Typer) -> None:
    example = "Example: pipeline-alex "
    app.command(epilog=example + "init shop --images photos --task match")(init)
    app.command(epilog=example + "inspect photos")(inspect)
    app.command(epilog=example + "status")(status)
    app.command("set", epilog=example + "set train.epochs=20")(set_)
    app.command(epilog=example + "upgrade")(upgrade)
    for name, stage in STAGES.items():
        text = f"{stage.purpose}\n\nEarlier stages that are due run first."
        app.command(name, help=text, epilog=example + name)(_stage_command(name))
    export.command(epilog=example + "export labels --out import.csv")(labels)
    export.command(epilog=example + "export batches --out theano --batch-size 128")(batches)
