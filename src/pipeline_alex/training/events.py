"""TensorBoard's event files: a folder for each run, under logs/tensorboard."""

import math
import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml
from google.protobuf.message import DecodeError
from tensorboardX import RecordWriter, summary
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from pipeline_alex.config.schema import Config
from pipeline_alex.config.stored import stored_settings
from pipeline_alex.console import log
from pipeline_alex.models.checkpoint import EncoderChoice
from pipeline_alex.training.state import History, Row

_FILES = "events.out.tfevents."
_STEP_TAGS = ("step/loss", "step/error")
_FLUSH_SECONDS = 5
# A record is its length, the length's checksum, the event, and the event's checksum.
_RECORD_HEAD, _CHECKSUM_BYTES = struct.Struct("<QI"), 4


def events_folder(logs: Path, run_key: str, *, is_resumed: bool) -> Path:
    parent, ending = logs / "tensorboard", f"-{run_key[:8]}"
    new = parent / (time.strftime("%Y%m%d-%H%M%S", time.gmtime()) + ending)
    return max(parent.glob(f"*{ending}"), default=new) if is_resumed else new


class EventLog:
    """Carries on from a position of a run, in a new file.

    A killed run has logged past its snapshot, and few readers would drop those points themselves.
    So earlier files are cut there. What they lack of the history is written again.
    The writing is direct, since `SummaryWriter`'s queue blocks for ever once a write has failed.
    """

    def __init__(
        self,
        folder: Path,
        config: Config,
        choice: EncoderChoice | None,
        history: History | None = None,
        steps_done: int = 0,
    ) -> None:
        self._folder, self._file, self._flushed_at = folder, None, 0.0
        self._kept: set[tuple[str, int]] = set()  # the tags and steps in earlier files
        epochs_done = int(history[-1]["epoch"]) if history else -1
        try:
            for path in folder.glob(f"{_FILES}*"):
                self._kept |= _cut_after(path, epochs_done, steps_done)
            folder.mkdir(parents=True, exist_ok=True)
            seconds, nanoseconds = divmod(time.time_ns(), 10**9)
            self._file = RecordWriter(str(folder / f"{_FILES}{seconds}.{nanoseconds:09}"))
        except OSError as error:
            self._give_up(error)
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        settings = yaml.safe_dump(stored_settings(config), allow_unicode=True, sort_keys=False)
        self._add(summary.text("settings", f"```yaml\n{settings}```"), max(0, epochs_done))
        if choice and choice.tried and not config.train.start_from:
            self._add_selection(choice)
        for row in history or ():
            self._add_row(row)
        self._flush()

    def add_step(self, step: int, loss: float, error: float) -> None:
        for tag, value in zip(_STEP_TAGS, (loss, error), strict=True):
            self._add(summary.scalar(tag, value), step)
        if time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
            self._flush()

    def add_epoch(self, row: Row) -> None:
        self._add_row(row)
        self._flush()

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with suppress(OSError):
                file.close()

    def _add_selection(self, choice: EncoderChoice) -> None:
        rows = ["| step | feature sources | val score | |", "|---|---|---|---|"]
        for step, candidate in enumerate(reversed(choice.tried), start=1):  # the best is last
            self._add(summary.scalar("selection/score", candidate.score), step)
            sources = " + ".join(f"`{view}`" for view in candidate.views)
            mark = "chosen" if candidate.chosen else ""
            rows.append(f"| {step} | {sources} | {candidate.score:.4f} | {mark} |")
        self._add(summary.text("selection", "\n".join(rows)), 0)

    def _add_row(self, row: Row) -> None:
        """`val_score` is `val/score`, and `lr` is `train/lr`."""
        for name in [name for name in row if name != "epoch"]:
            group = "val" if name.startswith("val_") else "train"
            tag = f"{group}/{name.removeprefix(f'{group}_')}"
            self._add(summary.scalar(tag, row[name]), int(row["epoch"]))

    def _add(self, value: Summary, step: int) -> None:
        if (value.value[0].tag, step) not in self._kept:
            self._write(Event(wall_time=time.time(), step=step, summary=value))

    def _write(self, event: Event) -> None:
        try:
            if self._file:
                self._file.write(event.SerializeToString())
        except OSError as error:
            self._give_up(error)

    def _flush(self) -> None:
        self._flushed_at = time.monotonic()
        try:
            if self._file:
                self._file.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        log.warning(f"cannot write to {self._folder} ({error.strerror}). Training goes on without.")
        self.close()


def _cut_after(path: Path, epochs_done: int, steps_done: int) -> set[tuple[str, int]]:
    """Returns the tags and steps that are left. A record that a kill has torn goes too."""
    last_of_group = {"train": epochs_done, "val": epochs_done, "step": steps_done}
    data, kept, kept_bytes = path.read_bytes(), set(), 0
    for event, end in _events_in(data):
        tags = [value.tag for value in event.summary.value]
        if any(event.step > last_of_group.get(tag.partition("/")[0], math.inf) for tag in tags):
            break
        kept |= {(tag, event.step) for tag in tags}
        kept_bytes = end
    if kept_bytes < len(data):
        os.truncate(path, kept_bytes)
    return kept


def _events_in(data: bytes) -> Iterator[tuple[Event, int]]:
    """Each whole one, and where its record ends."""
    end = 0
    with suppress(struct.error, DecodeError):
        while True:
            length, _ = _RECORD_HEAD.unpack_from(data, end)
            start = end + _RECORD_HEAD.size
            if (end := start + length + _CHECKSUM_BYTES) > len(data):
                return
            yield Event.FromString(data[start : start + length]), end
