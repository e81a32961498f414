"""What the rules ask for. On a cluster, the machine that submits them says nothing about it."""

import math
import re
import subprocess
from contextlib import suppress
from functools import cache

from pipeline_alex.config.schema import Config
from pipeline_alex.dataset.index import ENTRIES
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.machine import usable_cores
from pipeline_alex.workspace import Project

_CLUSTER_THREADS, _CLUSTER_THREADS_PER_WORKER = 8, 4
_BYTES_PER_IMAGE = 3000  # in memory; docs/performance.md has the measurement
_STORED_BYTES_PER_IMAGE = 100  # in entries.json, at the least


def pack_threads(config: Config, *, on_cluster: bool) -> int:
    return (
        _on_a_node(_CLUSTER_THREADS) if on_cluster else max(1, usable_cores() // config.pack.jobs)
    )


def train_threads(config: Config, *, on_cluster: bool) -> int:
    usual = max(_CLUSTER_THREADS, _CLUSTER_THREADS_PER_WORKER * config.train.workers)
    return config.train.threads or (_on_a_node(usual) if on_cluster else usable_cores())


def gpus(config: Config, stage: str) -> int:
    device = config.train.device
    if device == "cuda" or (device == "auto" and not _is_slurm_without_gpus()):
        return config.train.workers if stage == "train" else 1
    return 0


def megabytes_for_images(project: Project) -> int:
    """By the files that planning saw, or by the last index where one file holds many images."""
    indexed = stamp(project.results("index") / ENTRIES)[0] // _STORED_BYTES_PER_IMAGE
    return math.ceil(max(project.scan.files_seen, indexed) * _BYTES_PER_IMAGE / 1e6)


def megabytes_for_batches(config: Config, threads: int) -> int:
    """Each packing process holds a batch, the one that it replaces, and a copy to write."""
    batch = config.pack.batch_size * math.prod(config.pack.size) * 3
    return math.ceil(threads * 3 * batch / 1e6)


def _on_a_node(threads: int) -> int:
    """A job that asks for more cores than any node has would wait for ever."""
    return min(threads, max(map(int, re.findall(r"\d+", _sinfo("%c") or "")), default=threads))


def _is_slurm_without_gpus() -> bool:
    return (listed := _sinfo("%G")) is not None and "gpu" not in listed


@cache
def _sinfo(field: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        query = ["sinfo", "--noheader", "--exact", f"--format={field}"]
        return subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
    return None
