"""The threads, memory and GPUs that the rules ask for, on this machine or on a cluster's nodes."""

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
    if on_cluster:
        return _capped_to_largest_node(_CLUSTER_THREADS)
    return max(1, usable_cores() // config.pack.jobs)


def train_threads(config: Config, *, on_cluster: bool) -> int:
    if config.train.threads:
        return config.train.threads
    wanted = max(_CLUSTER_THREADS, _CLUSTER_THREADS_PER_WORKER * config.train.workers)
    return _capped_to_largest_node(wanted) if on_cluster else usable_cores()


def gpus(config: Config, stage: str) -> int:
    device = config.train.device
    if device == "cuda" or (device == "auto" and not _is_slurm_without_gpus()):
        return config.train.workers if stage == "train" else 1
    return 0


def megabytes_for_images(project: Project) -> int:
    """From the number of files, or from the last index if a file holds many images."""
    indexed = stamp(project.results("index") / ENTRIES)[0] // _STORED_BYTES_PER_IMAGE
    return math.ceil(max(project.scan.files_seen, indexed) * _BYTES_PER_IMAGE / 1e6)


def megabytes_for_batches(config: Config, threads: int) -> int:
    """Each packing process holds a batch, the one that it replaces, and a copy to write."""
    batch = config.pack.batch_size * math.prod(config.pack.size) * 3
    return math.ceil(threads * 3 * batch / 1e6)


def _capped_to_largest_node(threads: int) -> int:
    """A job that asks for more cores than any node has would wait for ever."""
    cores_per_node = [int(cores) for cores in re.findall(r"\d+", _sinfo("%c") or "")]
    return min(threads, max(cores_per_node, default=threads))


def _is_slurm_without_gpus() -> bool:
    return (listed := _sinfo("%G")) is not None and "gpu" not in listed


@cache
def _sinfo(field: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        query = ["sinfo", "--noheader", "--exact", f"--format={field}"]
        return subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
    return None
