"""`pipeline-alex init`."""

import os
import shlex
import shutil
from pathlib import Path

from pipeline_alex.config.loading import (
    CONFIG_FILE,
    Settings,
    merged,
    parse_assignments,
    parse_yaml,
)
from pipeline_alex.console import log
from pipeline_alex.dataset.index import build_index
from pipeline_alex.dataset.scan import DOWNLOADS, DatasetScan
from pipeline_alex.engine.table import STAGES
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import home_expanded, write_text
from pipeline_alex.installed import workflow_files
from pipeline_alex.project.asking import settled_layout
from pipeline_alex.project.causes import check_enough
from pipeline_alex.project.config_text import config_text
from pipeline_alex.project.readme import readme_text
from pipeline_alex.project.suggest import (
    USUAL_MINUTES,
    Facts,
    check_before_sizing,
    look_at,
    suggest,
)
from pipeline_alex.tasks import task_named
from pipeline_alex.text import counted
from pipeline_alex.versioning import dvc, git
from pipeline_alex.workspace import Project

_HERE = Path(__file__).parent
_CORRECTIONS, _README = "config/corrections.csv", "README.md"
_GITIGNORE = (
    "/results/",
    "/logs/",
    "/.snakemake/",
    "/.pipeline-alex/",
    "__pycache__/",
    "/.venv/",
    "/dvc_plots/",
)
_FEW_IMAGES = 2000  # a smaller set may be impossible to split, and is quick to check


def read_recipe(name: str) -> Settings:
    recipes = {path.stem: path for path in sorted(_HERE.glob("recipes/*.yaml"))}
    if (path := recipes.get(name.replace("_", "-"))) is None:
        raise PipelineError(f"--recipe {name} does not exist. Choose from {', '.join(recipes)}.")
    return dict(parse_yaml(path.read_text(encoding="utf-8"), path))


def create_project(
    folder: Path,
    images: Path,
    task: str | None,
    recipe: str | None,
    assignments: list[str],
    minutes: float = USUAL_MINUTES,
    classes: str = "",
) -> None:
    # The command as it was typed, to print again with the answers to any questions.
    command = ["init", str(folder), "--images", str(images)]
    given = {"--task": task, "--recipe": recipe, "--classes": classes}
    given["--minutes"] = None if minutes == USUAL_MINUTES else f"{minutes:g}"
    command += [word for flag, value in given.items() if value for word in (flag, value)]
    asked = read_recipe(recipe) if recipe else {}
    if task and asked.get("task", task) != task:
        asked["train"].pop("loss", None)  # the recipe's network, on the other task
    task = task or asked.get("task")
    if task is None:
        raise PipelineError("give --task match (which photos show one product), classify or tag.")
    root = folder.resolve()
    if set("{}") & set(str(root)):
        raise PipelineError(
            f"DVC cannot work in {root}, because it reads braces in a path as a template. Name a "
            "project folder without { or }. The images can stay where they are."
        )
    written = _as_setting(home_expanded(images), root)
    asked |= {"images": str(written), "task": task}
    if names := [name.strip() for name in classes.split(",") if name.strip()]:
        asked = merged(asked, {"index": {"classes": names}})
    origin = "--set" if assignments else "init"
    first = check_before_sizing(merged(asked, parse_assignments(assignments)), origin)
    _rescale_crop(asked, first.pack.size)
    if taken := [name for name in _own_files() if (folder / name).exists()]:
        raise PipelineError(f"{folder / taken[0]} exists already. Name a new project folder.")
    if shutil.which("git") is None:
        raise PipelineError("git is not installed, and a project needs it. Install it first.")

    place = Path(os.path.normpath(root / home_expanded(first.images)))
    asked, scan = settled_layout(place, asked, assignments, command, root)
    facts = look_at(scan, minutes, first.train.device)
    config, chosen = suggest(facts, asked, origin)
    if facts.images < _FEW_IMAGES or not 1 < facts.labels < facts.images:
        again = DatasetScan(scan.images, config.index, scan.label_kind, root)
        check_enough(build_index(again, task_named(config.task), config.seed, None), scan, config)
    seen = _describe_images(facts, scan, config.task)
    machine = "a GPU" if facts.has_gpu else counted(facts.cores, "core")
    _write_project(folder, config_text(config, chosen, f"Written for {seen}, on {machine}."))
    if not (folder / _README).exists():
        write_text(
            folder / _README, readme_text(root.name, config, seen, scan.parsed_names.description)
        )
    project = Project(folder, config)
    if config.index.download:
        project.scan.digest(STAGES["index"].revision)  # copies them from the user's cache
    project.keep_data()
    _commit(folder, written)
    log.info(f"Found {seen}, as {scan.parsed_names.description}.")
    for line in scan.parsed_names.explanation() + scan.parsed_names.notes:
        log.info(line)
    log.info(f"Wrote {folder / CONFIG_FILE}, with train.model {config.train.model}. Next:")
    log.info(f"  cd {shlex.quote(str(folder))} && snakemake --cores 8")


def _as_setting(images: Path, root: Path) -> Path:
    """A relative path stays relative, so that the project and the images can move together."""
    if images.is_absolute() and root not in images.resolve().parents:
        return images.resolve()
    return Path(os.path.relpath(images.resolve(), root))


def _describe_images(facts: Facts, scan: DatasetScan, task: str) -> str:
    parts = []
    if facts.labels:
        labelled = counted(facts.images - facts.unlabelled, "image")
        parts.append(f"{labelled} of {_counted_labels(scan, task)}")
    if facts.unlabelled:
        parts.append(f"{counted(facts.unlabelled, 'image')} with no label")
    return f"{' and '.join(parts)}, typically {facts.height} high and {facts.width} wide"


def _counted_labels(scan: DatasetScan, task: str) -> str:
    """As items, classes or tags. One label may hold several tags."""
    names_in = task_named(task).names_in
    labels = {entry.label for entry in scan.parsed_names.entries if entry.used}
    return counted(len({name for label in labels for name in names_in(label)}), scan.label_kind)


def _rescale_crop(recipe: Settings, size: tuple[int, int]) -> None:
    """At another size, a recipe's crop keeps its share of the image."""
    augment = recipe.get("train", {}).get("augment", {})
    if "crop" in augment:
        sides = zip(augment["crop"], size, recipe["pack"]["size"], strict=True)
        augment["crop"] = [max(8, round(crop * new / old)) for crop, new, old in sides]


def _own_files() -> list[str]:
    return [str(CONFIG_FILE), _CORRECTIONS, *workflow_files()]


def _write_project(folder: Path, config: str) -> None:
    for name, text in workflow_files().items():
        write_text(folder / name, text)
    write_text(folder / _CORRECTIONS, "action,target,value\n")
    write_text(folder / CONFIG_FILE, config)
    with (folder / ".gitignore").open("a") as ignore:
        if ignore.tell():  # the user's last line may lack its newline
            ignore.write("\n")
        ignore.write("\n".join(_GITIGNORE) + "\n")
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet")
    if not (folder / ".dvc").exists():
        if (done := dvc(folder, "init", "--quiet")).returncode:
            raise PipelineError(f"`dvc init` failed in {folder}: {done.stderr.strip()}")
        write_text(
            folder / ".dvc" / "config", "[core]\n    autostage = true\n    analytics = false\n"
        )


def _commit(folder: Path, images: Path) -> None:
    """DVC's experiments need a commit to start from."""
    ours = [*_own_files(), _README, ".gitignore", ".dvc", ".dvcignore", f"{DOWNLOADS}.dvc"]
    if not images.is_absolute() and images.parts[0] != "..":
        tracked = images.parent if (folder / images).is_file() else images
        ours += [f"{tracked}.dvc", str(tracked.parent / ".gitignore")]
    ours = [name for name in ours if (folder / name).exists()]
    anonymous = ["-c", "user.name=pipeline-alex", "-c", "user.email="]
    author = [] if git(folder, "var", "GIT_AUTHOR_IDENT") else anonymous
    git(folder, "--literal-pathspecs", "add", "--", *ours)
    message = "Start a pipeline-alex project"
    if git(folder, *author, "--literal-pathspecs", "commit", "-m", message, "--", *ours) is None:
        log.warning(f"git could not commit in {folder}. Commit there before using `dvc exp`.")
