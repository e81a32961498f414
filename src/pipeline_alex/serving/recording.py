"""Keeping a run of `assign` in a project's log, for `status`."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from pipeline_alex.config.loading import CONFIG_FILE
from pipeline_alex.console import log
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.files import digest
from pipeline_alex.matching.assign_log import ASSIGN_LOG, AssignRun, add_run
from pipeline_alex.matching.assignment import DECISIONS
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.sources import place_for_command


def record_run(
    model: Model,
    catalogue: Path | None,
    paths: list[str],
    precision: float,
    counts: Mapping[str, int],
) -> None:
    """In the project whose catalogue was searched. A release's run goes to the one it is run in."""
    is_released = catalogue is None and model.is_release
    place = Path() if is_released else place_for_command(model, catalogue)
    if not (place and (place / CONFIG_FILE).is_file() and model.digest):
        return
    run = AssignRun(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        model=model.digest,
        precision=precision,
        photos=digest(sorted((os.path.abspath(path), stamp(path)) for path in paths)),
        decisions={decision: counts.get(decision, 0) for decision in DECISIONS},
    )
    try:
        add_run(place / ASSIGN_LOG, run)
    except OSError as error:
        log.warning(f"this run is not recorded in {place / ASSIGN_LOG} ({error.strerror}).")
