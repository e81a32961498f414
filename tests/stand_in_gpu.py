"""A GPU for machines that have none: the CPU computes, under an Apple GPU's name and rules.

It keeps a list of the memory that is "on the device", and checks each call into torch against it.
It cannot show a kernel's own faults, speed, or anything that only CUDA does, such as streams.
"""

import threading
import weakref
from contextlib import contextmanager

import pytest
import torch
import torch._dynamo  # as it loads, it would ask a real Apple GPU about itself
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE, HOST = torch.device("mps", 0), torch.device("cpu")
# These hand a value to Python, or have a shape that depends on one.
_WAITING = {
    *("item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"),
    *("nonzero", "unique", "bincount", "masked_select"),
}
# Modules call these as they move, with a tensor from each side.
_BOOKKEEPING = {"_parse_to", "_has_compatible_shallow_copy_type", "__set__"}


class BrokenRule(RuntimeError):
    pass


def _tensors(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        return _tensors(list(value.values()))
    return [t for item in value for t in _tensors(item)] if isinstance(value, list | tuple) else []


class StandInGpu:
    def __init__(self):
        self.calls = 0  # that ran on it
        self.waits = []  # the calls for which the host had to wait
        self._memory, self._busy = weakref.WeakSet(), threading.Lock()

    @contextmanager
    def plugged_in(self):
        run_thread = threading.Thread.run

        def run_watched(thread):
            with _Watch(self):
                run_thread(thread)

        with pytest.MonkeyPatch.context() as patch, _Watch(self):
            patch.setattr(torch.cuda, "is_available", lambda: False)
            patch.setattr(torch.backends.mps, "is_available", lambda: True)
            patch.setattr(torch.mps, "manual_seed", torch.default_generator.manual_seed)
            patch.setattr(threading.Thread, "run", run_watched)
            yield self

    def call(self, function, args, kwargs):
        name = getattr(function, "__name__", "")
        if name in _BOOKKEEPING:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "type_as"):
            return self._move(name, args, kwargs)
        if kwargs.get("device") is not None:
            return self._make(function, args, kwargs)
        if not any(map(self._holds, _tensors([args, kwargs]))):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise BrokenRule("a tensor on the GPU cannot be read by numpy")
        with self._working():
            if name == "copy_":
                return function(*args, **kwargs)
            self._check(name, args, kwargs)
            return self._put(function(*args, **kwargs))

    def _check(self, name, args, kwargs):
        together, masks = [args, kwargs], []
        if name in ("__getitem__", "__setitem__"):
            # Indices may come from the host, and a slice may be filled from it.
            indices = _tensors(args[1])
            together = [args[0], args[2:] if indices else ()]
            masks = [index for index in indices if index.dtype == torch.bool]
        if any(tensor.ndim and not self._holds(tensor) for tensor in _tensors(together)):
            raise BrokenRule(f"{name} was given tensors on two devices")
        if name in _WAITING or masks or (name == "where" and len(args) == 1):
            self.waits.append(name)

    def _attribute(self, getter, tensor):
        value = getter(tensor)
        if not self._holds(tensor):
            return value
        lies = {"device": DEVICE, "is_cpu": False, "is_mps": True}
        # Gradients are made out of sight, in C++. They lie with their tensor.
        return lies.get(getattr(getter.__self__, "__name__", ""), self._put(value))

    def _move(self, name, args, kwargs):
        tensor, *how = args
        if name == "cpu":
            how = [HOST]
        elif how and isinstance(how[0], Tensor):
            how = [DEVICE if self._holds(how[0]) else HOST, how[0].dtype]
        copy = kwargs.pop("copy", False)
        device, dtype, _, layout = torch._C._nn._parse_to(*how, **kwargs)
        was_here = self._holds(tensor)
        is_here = was_here if device is None else device.type == DEVICE.type
        options = {"copy": copy or is_here != was_here, "memory_format": layout}
        if not (was_here or is_here):
            return tensor.to(device, dtype, **options)
        with self._working():
            moved = tensor.to(HOST, dtype, **options)
        if not is_here:
            self.waits.append("a copy to the host")
        return self._put(moved) if is_here else moved

    def _make(self, function, args, kwargs):
        if torch.device(kwargs["device"]).type != DEVICE.type:
            return function(*args, **kwargs)
        with self._working():
            # A copy, since `as_tensor` may hand back the host's own memory.
            return self._put(function(*args, **kwargs | {"device": HOST}).clone())

    def _holds(self, tensor):
        return tensor.untyped_storage() in self._memory

    def _put(self, value):
        for tensor in _tensors(value):
            if tensor.dtype == torch.float64:
                raise BrokenRule("an Apple GPU has no float64")
            self._memory.add(tensor.untyped_storage())
        return value

    @contextmanager
    def _working(self):
        if not self._busy.acquire(blocking=False):
            raise BrokenRule("two threads used the GPU at once")
        self.calls += 1
        try:
            yield
        finally:
            self._busy.release()


class _Watch(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return self.gpu.call(function, args, dict(kwargs or {}))
