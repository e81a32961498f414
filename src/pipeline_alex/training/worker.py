"""A training process, as `launch` starts it: prepare|tune FOLDER PARENT RANK WORKERS."""

import os
import signal
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from pipeline_alex.console import copied_to, show_messages
from pipeline_alex.errors import Interrupted, PipelineError, explained_os_errors
from pipeline_alex.files import read_json
from pipeline_alex.machine import exit_with_parent


def main(duty: str, folder: Path, parent: int, rank: int, size: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on
    exit_with_parent(parent)
    show_messages()
    try:
        from torch.distributed import FileStore

        from pipeline_alex.training.distributed.group import ProcessGroup
        from pipeline_alex.training.jobs import FitJob
        from pipeline_alex.training.launch import FIT_JOB, TRAINING_JOB, work
        from pipeline_alex.training.start import prepare

        with explained_os_errors(), copied_to(folder.parents[1] / "logs" / "train.log"):
            if duty == "prepare":
                prepare(FitJob.from_stored(read_json(folder / FIT_JOB), FIT_JOB)).save(
                    folder / TRAINING_JOB
                )
            else:
                work(folder, ProcessGroup(rank, size, FileStore(str(folder / "store")), rank, size))
    except Exception as error:
        message = str(error)
        if not isinstance(error, PipelineError):
            message = f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
        with suppress(OSError):
            (folder / f"error.{time.time_ns()}.{rank}").write_text(message)
        os._exit(130 if isinstance(error, Interrupted) else 1)  # a clean exit would wait for peers


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
