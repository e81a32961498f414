"""Where a model runs, and at what precision."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

import torch

from pipeline_alex.errors import PipelineError
from pipeline_alex.machine import cpu_has_bfloat16
from pipeline_alex.text import counted

Module = TypeVar("Module", bound=torch.nn.Module)
_APPLE_GPU = threading.RLock()
_FREE_MEMORY = "Stop what else is using it, or else take a smaller encoder or pack.size."
_OUT_OF_MEMORY = ("out of memory", "can't allocate")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool = False

    def place(self, module: Module) -> Module:
        return module.to(self.device).to(memory_format=memory_format(self.device))

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else nullcontext()

    def exclusive(self) -> AbstractContextManager[object]:
        """Two threads on an Apple GPU at once abort the process (pytorch/pytorch#197805)."""
        return _APPLE_GPU if self.device.type == "mps" else nullcontext()

    def __str__(self) -> str:
        return f"{self.device.type} in {'bfloat16' if self.bfloat16 else 'float32'}"


def memory_format(device: torch.device) -> torch.memory_format:
    """On an Apple GPU, channels_last gives batch norm wrong gradients (pytorch/pytorch#175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def find_hardware(
    device: str = "auto", precision: str = "float32", *, workers: int = 1, index: int = 0
) -> Hardware:
    """`workers` is how many train on this machine, and `index` which of them this is."""
    if device not in ("auto", "cpu", "cuda", "mps"):
        raise PipelineError(
            f"{device!r} is not a device. Give auto, cpu, cuda or mps. CUDA_VISIBLE_DEVICES picks "
            "one of several GPUs."
        )
    if device == "auto":
        apple = torch.backends.mps.is_available() and workers == 1
        device = "cuda" if torch.cuda.is_available() else "mps" if apple else "cpu"
    if device == "cuda":
        if workers == 1 and not torch.cuda.device_count():
            raise PipelineError(
                "the device is set to cuda, and torch finds no such GPU on this machine. Set "
                "train.device, or --device, to auto or cpu."
            )
        if (found := torch.cuda.device_count()) < workers:
            raise PipelineError(
                f"train.device and train.workers ask for {counted(workers, 'GPU')}, and this "
                f"machine has {found}. Lower train.workers, or set train.device to cpu."
            )
        torch.cuda.set_device(index)
        # Timing the kernels would pick different ones from run to run.
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False  # or float32 convolutions keep only 10 bits
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device == "mps":
        if not torch.backends.mps.is_available() or workers > 1:
            raise PipelineError(
                "the device mps needs an Apple GPU and one worker. Set train.device, or --device, "
                "to auto or cpu."
            )
        native = False
    else:
        # Emulated bfloat16 is many times slower than float32.
        native = cpu_has_bfloat16()
    bfloat16 = native if precision == "auto" else precision == "bfloat16"
    return Hardware(torch.device(f"cuda:{index}" if device == "cuda" else device), bfloat16)


def is_device_error(error: Exception) -> bool:
    """Whether the hardware has failed or is full, for which no model or file is to blame."""
    return isinstance(error, torch.AcceleratorError) or _is_out_of_memory(error)


def _is_out_of_memory(error: Exception) -> bool:
    has_own_kind = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return has_own_kind or any(words in str(error) for words in _OUT_OF_MEMORY)


@contextmanager
def explained_memory_errors(remedy: str = _FREE_MEMORY) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not _is_out_of_memory(error):
            raise
        raise PipelineError(f"the device ran out of memory. {remedy}") from error
