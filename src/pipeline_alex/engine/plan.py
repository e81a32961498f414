"""Which stages are due, and why. Both engines and `status` ask here, so they always agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pipeline_alex.config.schema import DEMO_IMAGES
from pipeline_alex.config.stored import results_settings
from pipeline_alex.dataset.filed import NamedCopies
from pipeline_alex.dataset.pinned_corrections import PinnedCorrections
from pipeline_alex.dataset.scan import NoImages
from pipeline_alex.engine.inputs import WRITTEN_BY_A_RUN
from pipeline_alex.engine.receipts import Receipt, marker
from pipeline_alex.engine.table import STAGES
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest
from pipeline_alex.text import counted
from pipeline_alex.workspace import Inputs, Project

_REASONS_SHOWN = 6


@dataclass
class Plan:
    project: Project
    images: str  # the hash of the raw images
    corrections: PinnedCorrections | None = None  # as the run began, unless it has `indexed`
    has_images: bool = True
    notices: list[str] = field(default_factory=list)
    fingerprints: dict[str, str] = field(default_factory=dict)
    due: dict[str, str] = field(default_factory=dict)  # stage: why
    # During a run: the input hashes in the receipt of `index`. Later edits wait for the next run.
    indexed: Mapping[str, str | None] | None = None
    revisions: dict[str, int] = field(
        default_factory=lambda: {name: stage.revision for name, stage in STAGES.items()}
    )

    def add_fingerprint(self, stage: str) -> None:
        inputs = self.inputs(stage)
        hashes = {name: h for name, h in inputs.hashes.items() if name not in WRITTEN_BY_A_RUN}
        settings = Inputs(inputs.settings, hashes).stored()
        upstream = [self.fingerprints[name] for name in STAGES[stage].reads]
        self.fingerprints[stage] = digest([stage, self.revisions[stage], settings, upstream])

    def marker(self, stage: str) -> Path:
        return marker(self.project.results(stage), self.fingerprints[stage])

    def inputs(self, stage: str) -> Inputs:
        own = Inputs(results_settings(getattr(self.project.config, stage)))
        more = STAGES[stage].more_inputs
        found = more(self.project, own, self.images) if more else own
        if stage == "index" and self.indexed:
            return Inputs(found.settings, {**self.indexed, "images": self.images})
        if stage == "index" and self.corrections:
            return Inputs(found.settings, {**found.hashes, "corrections": self.corrections.digest})
        return found

    def check_images_for(self, stage: str) -> None:
        if STAGES[stage].needs_images and not (self.has_images and self.project.has_images):
            raise PipelineError(
                f"{stage} needs the raw images, and there are none at {self.project.images}. "
                "Put them there, or mount their disk. Nothing has been changed."
            )

    def upstream(self, stage: str) -> dict[str, str]:
        """The hash of the result of each stage that this one reads."""
        ready = [name for name in STAGES[stage].after if not self.work_due(name)]
        receipts = {
            n: Receipt.read(self.project.results(n)) for n in (*STAGES[stage].reads, *ready)
        }
        return {name: receipt.result for name, receipt in receipts.items() if receipt}

    def work_due(self, stage: str) -> str | None:
        """Why this stage's files are out of date, or None if they are not."""
        folder = self.project.results(stage)
        receipt = Receipt.read(folder)
        if receipt is None:
            started = folder.is_dir() and any(folder.iterdir())
            return "the last run did not finish" if started else "not run yet"
        reasons = self.inputs(stage).changes_since(receipt.inputs)
        if receipt.revision != self.revisions[stage]:
            reasons.append("a new version of pipeline-alex changes its results")
        if damage := receipt.damaged_file(folder, STAGES[stage].deletable):
            reasons.append(damage)
        made = self.upstream(stage)
        if newer := [name for name in made if receipt.upstream.get(name) != made[name]]:
            reasons.append(f"new results from {', '.join(newer)}")
        if len(reasons) > _REASONS_SHOWN:
            reasons[_REASONS_SHOWN:] = [counted(len(reasons) - _REASONS_SHOWN, "more change")]
        return "; ".join(reasons) or None


def make_plan(
    project: Project,
    images: str | None = None,
    *,
    corrections: PinnedCorrections | None = None,
    dry: bool = False,
) -> Plan:
    """Find the stages that are due.

    A run that has started passes `images`, the hash of the raw images at its start. The plan then
    ignores photos and corrections that came later. Its `index` passes the `corrections` instead.
    Unless `dry`, photos that a table gives as URLs are downloaded first, since they can make a
    stage due.
    """
    project.scan.offline = dry
    if images and project.has_images and (indexed := Receipt.read(project.results("index"))):
        plan = Plan(project, images, indexed=indexed.inputs.hashes)
    elif images:
        plan = Plan(project, images, project.corrections())
    else:
        plan = _plan_from_images(project, corrections or project.corrections())
    if not project.has_images:
        _keep_packed_revisions(plan)
    for stage in STAGES:
        plan.add_fingerprint(stage)
        waits_for = [n for n in (*STAGES[stage].reads, *STAGES[stage].after) if n in plan.due]
        if reason := plan.work_due(stage):
            plan.due[stage] = reason
        elif waits_for:
            plan.due[stage] = f"if {' or '.join(waits_for)} gives new results"
        elif not plan.marker(stage).is_file():
            plan.due[stage] = "only its marker is missing"
        if stage == "pack" and not plan.has_images:
            _skip_stages_that_need_images(plan)
    return plan


def _plan_from_images(project: Project, corrections: PinnedCorrections) -> Plan:
    config, notices = project.config, []
    if config.demo and config.images == DEMO_IMAGES and not project.images.exists():
        from pipeline_alex.dataset.demo import write_catalogue

        write_catalogue(project.images)
    elif config.demo and config.images != DEMO_IMAGES:
        notices.append(
            "These are the demo's small settings, which will give a poor model of real images. "
            f"For settings that suit them: pipeline-alex init DIR --images {config.images} "
            f"--task {config.task}"
        )
    try:
        project.scan.check_downloads()
        images = project.scan.digest(STAGES["index"].revision)
        # The corrections' own hash covers the filed copies, as long as those are intact.
        if damaged := NamedCopies(project.root, corrections.rows, project.scratch).damaged:
            images = digest([images, sorted(damaged)])
        return Plan(project, images, corrections, notices=notices)
    except NoImages:
        packed = Receipt.read(project.results("pack"))
        if packed is None:
            raise
    notice = f"There are no raw images at {project.images}, so the packed batches are used as is."
    return Plan(project, packed.images, corrections, has_images=False, notices=[notice])


def _keep_packed_revisions(plan: Plan) -> None:
    """With no raw images to pack again, an earlier version's batches are used as they are."""
    if (packed := Receipt.read(plan.project.results("pack"))) is None:
        return
    plan.revisions["pack"] = packed.revision
    # A clone may have pulled the batches alone, so only their marker tells the index's revision.
    for revision in range(1, STAGES["index"].revision + 1):
        plan.revisions["index"] = revision
        plan.add_fingerprint("index")
        plan.add_fingerprint("pack")
        if plan.marker("pack").is_file():
            break


def _skip_stages_that_need_images(plan: Plan) -> None:
    """If the batches are intact and up to date, neither `index` nor `pack` has to run."""
    whole = not plan.work_due("pack")
    if whole and plan.marker("pack").is_file():
        plan.due.pop("index", None)
        plan.due.pop("pack", None)
    elif not whole or plan.work_due("index"):
        stage = "index" if whole else "pack"
        raise PipelineError(
            f"{stage} is due ({plan.due[stage]}), but there are no raw images at "
            f"{plan.project.images}. Put them there, `dvc pull`, or undo the change."
        )
