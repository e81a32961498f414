"""TensorBoard's event files: a folder for each run, under logs/tensorboard."""

import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml
from google.protobuf.message import DecodeError
from tensorboardX import RecordWriter, summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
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
    """A run has one file, which is written again from the start when the run resumes.

    A killed run has logged past its snapshot, and few readers would drop those points themselves.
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
        self._earlier: dict[tuple[str, int], Event] = {}
        try:
            replaced = sorted(folder.glob(f"{_FILES}*"))
            events = (event for path in replaced for event in _events_in(path))
            self._earlier = {(v.tag, e.step): e for e in events for v in e.summary.value}
            folder.mkdir(parents=True, exist_ok=True)
            seconds, nanoseconds = divmod(time.time_ns(), 10**9)
            self._file = RecordWriter(str(folder / f"{_FILES}{seconds}.{nanoseconds:09}"))
            for path in replaced:
                path.unlink()
        except OSError as error:
            self._give_up(error)
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        # A TensorBoard that is watching forgets the file before.
        self._write(Event(wall_time=time.time(), session_log=SessionLog(status=SessionLog.START)))
        self._add_start(config, choice)
        for (tag, step), event in self._earlier.items():
            if tag in _STEP_TAGS and step <= steps_done:
                self._write(event)
        for row in history or ():
            self._add_row(row)
        self._earlier = {}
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

    def _add_start(self, config: Config, choice: EncoderChoice | None) -> None:
        settings = yaml.safe_dump(stored_settings(config), allow_unicode=True, sort_keys=False)
        self._add(summary.text("settings", f"```yaml\n{settings}```"), 0)
        if not (choice and choice.tried) or config.train.start_from:
            return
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
        earlier = self._earlier.get((value.value[0].tag, step))
        when = earlier.wall_time if earlier else time.time()
        self._write(Event(wall_time=when, step=step, summary=value))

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


def _events_in(path: Path) -> Iterator[Event]:
    """Up to where a kill or a full disk has cut the file."""
    data, start = path.read_bytes(), 0
    with suppress(struct.error, DecodeError):
        while True:
            length, _ = _RECORD_HEAD.unpack_from(data, start)
            start += _RECORD_HEAD.size
            if start + length > len(data):
                return
            yield Event.FromString(data[start : start + length])
            start += length + _CHECKSUM_BYTES
