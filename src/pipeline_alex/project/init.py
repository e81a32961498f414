"""`pipeline-alex init`."""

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
from pipeline_alex.dataset.splits import check_splits
from pipeline_alex.dataset.survey import DOWNLOADS, Survey
from pipeline_alex.engine.table import STAGES
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import home_expanded, write_text
from pipeline_alex.project.config_text import config_text
from pipeline_alex.project.readme import readme_text
from pipeline_alex.project.suggest import USUAL_MINUTES, check_before_sizing, look_at, suggest
from pipeline_alex.project.templates import workflow_files
from pipeline_alex.tasks import task_named
from pipeline_alex.text import counted
from pipeline_alex.versioning import dvc, git
from pipeline_alex.workspace import Project

_HERE = Path(__file__).parent
_CORRECTIONS, _README = "config/corrections.csv", "README.md"
_IGNORED = ("/results/", "/logs/", "/.snakemake/", "/.pipeline-alex/", "__pycache__/", "/.venv/")
_FEW_IMAGES = 2000  # only so few can be too few to split, and they are quick to hash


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
    asked = read_recipe(recipe) if recipe else {}
    if task and asked.get("task", task) != task:
        asked["train"].pop("loss", None)  # the recipe's network, on the other task
    task = task or asked.get("task")
    if task is None:
        raise PipelineError("give --task match (which photos show one product), classify or tag.")
    changes = parse_assignments(assignments)
    images, root = home_expanded(images).resolve(), folder.resolve()
    if set("{}") & set(str(root)):
        raise PipelineError(
            f"DVC cannot work in {root}, because it reads braces in a path as a template. Name a "
            "project folder without { or }. The images can stay where they are."
        )
    written = images.relative_to(root) if root in images.parents else images
    asked |= {"images": str(written), "task": task}
    if names := [name.strip() for name in classes.split(",") if name.strip()]:
        asked = merged(asked, {"index": {"classes": names}})
    origin = "--set" if assignments else "init"
    first = check_before_sizing(merged(asked, changes), origin)
    _refit_crop(asked, first.pack.size)
    asked = merged(asked, changes)
    if taken := [name for name in _own_files() if (folder / name).exists()]:
        raise PipelineError(f"{folder / taken[0]} exists already. Name a new project folder.")
    if shutil.which("git") is None:
        raise PipelineError("git is not installed, and a project needs it. Install it first.")

    survey = Survey(root / first.images, first.index, task_named(first.task).label_kind, root)
    facts = look_at(survey, minutes, first.train.device)
    config, chosen = suggest(facts, asked, origin)
    if facts.images < _FEW_IMAGES or facts.labels < 2:
        splitting = task_named(config.task)
        chosen_survey = Survey(survey.images, config.index, survey.label_kind, root)
        index = build_index(chosen_survey, splitting, config.seed, None)
        check_splits(index.entries, splitting, index.classes)
    labelled = counted(facts.images - facts.unlabelled, "image")
    parts = [f"{labelled} of {_counted_labels(survey, config.task)}"] * bool(facts.labels)
    parts += [f"{counted(facts.unlabelled, 'image')} with no label"] * bool(facts.unlabelled)
    seen = f"{' and '.join(parts)}, typically {facts.height} high and {facts.width} wide"
    machine = "a GPU" if facts.has_gpu else counted(facts.cores, "core")
    _write_project(folder, config_text(config, chosen, f"Written for {seen}, on {machine}."))
    if not (folder / _README).exists():
        write_text(
            folder / _README, readme_text(root.name, config, seen, survey.reading.description)
        )
    project = Project(folder, config)
    if config.index.download:
        project.survey.digest(STAGES["index"].revision)  # copies them from the user's cache
    project.keep_data()
    _commit(folder, written)
    log.info(f"Found {seen}, as {survey.reading.description}.")
    for line in survey.reading.explanation() + survey.reading.notes:
        log.info(line)
    log.info(f"Wrote {folder / CONFIG_FILE}, with train.model {config.train.model}. Next:")
    log.info(f"  cd {shlex.quote(str(folder))} && snakemake --cores 8")


def _counted_labels(survey: Survey, task: str) -> str:
    """As items, classes or tags. One label may hold several tags."""
    names_in = task_named(task).names_in
    labels = {entry.label for entry in survey.reading.entries if entry.used}
    return counted(len({name for label in labels for name in names_in(label)}), survey.label_kind)


def _refit_crop(recipe: Settings, size: tuple[int, int]) -> None:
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
        ignore.write("\n" * bool(ignore.tell()) + "\n".join(_IGNORED) + "\n")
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
    if not images.is_absolute():
        tracked = images.parent if (folder / images).is_file() else images
        ours += [f"{tracked}.dvc", str(tracked.parent / ".gitignore")]
    ours = [name for name in ours if (folder / name).exists()]
    anonymous = ["-c", "user.name=pipeline-alex", "-c", "user.email="]
    author = [] if git(folder, "var", "GIT_AUTHOR_IDENT") else anonymous
    git(folder, "--literal-pathspecs", "add", "--", *ours)
    message = "Start a pipeline-alex project"
    if git(folder, *author, "--literal-pathspecs", "commit", "-m", message, "--", *ours) is None:
        log.warning(f"git could not commit in {folder}. Commit there before using `dvc exp`.")
