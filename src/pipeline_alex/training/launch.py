"""Starting workers, here or under torchrun, and ending them all when one fails."""

import atexit
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch.distributed as dist
from torch.cuda import device_count

from pipeline_alex.console import log
from pipeline_alex.errors import Interrupted, PipelineError
from pipeline_alex.files import write_json
from pipeline_alex.training.distributed.group import PATIENCE, ProcessGroup, under_torchrun
from pipeline_alex.training.distributed.heartbeat import SILENCE_SECONDS, Heartbeat, left_key
from pipeline_alex.training.jobs import FitJob, TrainingJob
from pipeline_alex.training.loop import tune
from pipeline_alex.training.saving import save_untuned
from pipeline_alex.training.start import prepare

_JOB_KEY = "job"
FIT_JOB, TRAINING_JOB = "fit-job.json", "training-job.pt"
_CARRY_ON = "The same command, on every machine, carries on from the newest snapshot."


def prepared(fit_job: FitJob, scratch: Path) -> TrainingJob:
    """A process keeps its GPU's context until it ends, so one that only supervises uses no GPU."""
    train = fit_job.config.train
    if train.workers == 1 or under_torchrun() or train.device == "cpu" or not device_count():
        return prepare(fit_job)
    with _meeting_place(scratch) as folder:
        write_json(folder / FIT_JOB, fit_job.stored())
        _supervise(folder, "prepare", 1)
        return TrainingJob.read(folder / TRAINING_JOB)


def launch(job: TrainingJob, workers: int, scratch: Path) -> None:
    if job.is_final:
        save_untuned(job)
        return
    if workers == 1 and not under_torchrun():
        tune(job, ProcessGroup())
        return
    with _meeting_place(scratch) as folder:
        job.save(folder / TRAINING_JOB)
        if under_torchrun():
            with _explained_network_errors():
                _torchrun_group().store.set(_JOB_KEY, str(folder))
                work(folder, _torchrun_group())
        else:
            _supervise(folder, "tune", workers)


@contextmanager
def _meeting_place(scratch: Path) -> Iterator[Path]:
    for leftover in scratch.glob("workers-*"):
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(dir=scratch, prefix="workers-") as name:
        yield Path(name).absolute()


def work(folder: Path, group: ProcessGroup) -> None:
    group.join()
    tune(TrainingJob.read(folder / TRAINING_JOB), group)
    group.any(True)  # the job stays on disk, and the leader's store up, until all are done
    dist.destroy_process_group()


@cache
def _torchrun_group() -> ProcessGroup:
    rendezvous, rank, size = next(dist.rendezvous("env://", timeout=PATIENCE))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    local = (int(os.environ[name]) for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    group = ProcessGroup(
        rank, size, dist.PrefixStore(f"pipeline-alex/{attempt}", rendezvous), *local
    )
    atexit.register(Heartbeat(group, _end_without).stop)
    return group


def _end_without(rank: int) -> None:
    log.error(
        f"error: worker {rank} has not been heard from for {SILENCE_SECONDS} seconds or more. "
        f"Check its machine and the network. {_CARRY_ON}"
    )
    os._exit(1)  # the main thread is waiting for that worker, and cannot be woken


@contextmanager
def _explained_network_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # gloo's errors have no kind of their own.
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        cause = str(error).strip().partition("\n")[0]
        raise PipelineError(
            f"the connection to another worker failed ({cause})\n"
            "If that worker has stopped, its own output says why. Otherwise check the network, "
            f"and that GLOO_SOCKET_IFNAME names the interface to use. {_CARRY_ON}"
        ) from error


@_explained_network_errors()
def assist_torchrun() -> None:
    """The first process owns the project. The others wait to hear whether there is training."""
    group = _torchrun_group()
    if folder := group.store.get(_JOB_KEY).decode():
        work(Path(folder), group)
    group.store.set(left_key(group.rank), "")


@_explained_network_errors()
def dismiss_torchrun() -> None:
    group = _torchrun_group()
    if not group.store.check([_JOB_KEY]):
        group.store.set(_JOB_KEY, "")
    group.store.wait([left_key(rank) for rank in range(1, group.size)])


def _supervise(folder: Path, duty: str, count: int) -> None:
    # Workers meet through a file, so no port is fixed, and they listen on loopback only.
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    command = [sys.executable, "-m", "pipeline_alex.training.worker", duty, str(folder)]
    command.append(str(os.getpid()))
    workers: list[subprocess.Popen[bytes]] = []
    stopping = []

    def pass_on(number: int, _: object) -> None:
        stopping.append(number)
        for worker in workers:
            worker.terminate()

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        for rank in range(count):
            workers.append(subprocess.Popen([*command, str(rank), str(count)], env=environment))
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            time.sleep(0.1)
        if any(codes):
            time.sleep(0.3)  # so that the first to fail is among those seen
            codes = [worker.poll() for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
    if any(codes):
        raise _first_failure(folder, codes, bool(stopping))


def _first_failure(folder: Path, codes: list[int | None], stopping: bool) -> PipelineError:
    """The others fail too when one does, but only with a closed connection."""
    reports = sorted(folder.glob("error.*"))
    if stopping or 130 in codes:
        return Interrupted(reports[0].read_text() if reports else "")
    for rank, code in enumerate(codes):
        if code and not any(report.suffix == f".{rank}" for report in reports):
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            return PipelineError(
                f"worker {rank} {how}. If memory ran out, lower train.batch_size or "
                "train.workers. The same command carries on from the newest snapshot."
            )
    return PipelineError(f"worker {reports[0].suffix[1:]}: {reports[0].read_text()}")
