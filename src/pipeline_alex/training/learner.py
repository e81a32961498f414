"""One worker's model, data and optimiser: it takes steps, and computes val's outputs."""

import copy
from collections.abc import Callable, Generator, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from pipeline_alex.errors import PipelineError
from pipeline_alex.models.device import Hardware
from pipeline_alex.models.encode import encode, network_chunk_size
from pipeline_alex.models.network import Network
from pipeline_alex.models.transfer import Transfer, copy_stream, prefetch
from pipeline_alex.models.weights import as_stored_now, load_weights
from pipeline_alex.tasks import task_named
from pipeline_alex.training.cuda_graph import CudaGraphStep, Tensors
from pipeline_alex.training.distributed.single import Single
from pipeline_alex.training.jobs import TrainingJob
from pipeline_alex.training.loader import FeatureFeed, PixelFeed
from pipeline_alex.training.optimise import make_optimizer, update_average
from pipeline_alex.training.sampler import Minibatch, Sampler
from pipeline_alex.training.stopwatch import Stopwatch

_STATISTICS_STEPS = 20


@dataclass(frozen=True)
class DeviceBatch:
    sample: Minibatch
    transfer: Transfer  # the feed's arrays by name, and the objective's targets by number


class Learner:
    """`live` takes the steps. `evaluated` is validated and saved.

    That is `live` itself, its moving average, or the centre variable of elastic averaging.
    Given the `features` of a frozen encoder, both are only the head.
    """

    def __init__(
        self,
        network: Network,
        job: TrainingJob,
        hardware: Hardware,
        strategy: Single,
        clock: Stopwatch,
    ) -> None:
        config, data, features = job.config, job.data(), job.features
        self.settings, self.seed = config.train, config.train_seed
        self.val, self.features, self._spec = data["val"], features, network.spec
        self.hardware, self.strategy, self.clock = hardware, strategy, clock
        self.objective = task_named(config.task).objective(data, self.settings)
        self.sampler = Sampler(self.objective, self.settings, self.seed)
        if self.sampler.images < strategy.group.size:
            raise PipelineError("train.workers is more than the images of an epoch. Lower it.")
        self.feed: PixelFeed | FeatureFeed
        if features:
            self.feed, module = FeatureFeed(features["train"]), network.head
        else:
            self.feed = PixelFeed(data["train"], self.settings.augment, hardware.device)
            module = _without_unused(network)
        self.live: nn.Module = hardware.place(module)
        stored_order = list(as_stored_now(network, job.start.weights))
        self.optimizer = make_optimizer(self.live, self.settings, stored_order)
        if resumed := job.start.training:
            state = self.optimizer.state_dict() | {"state": resumed.optimizer}
            self.optimizer.load_state_dict(state)
        _freeze_resized(network, self.optimizer)
        apart = self.settings.is_averaged or strategy.has_centre
        self.evaluated = copy.deepcopy(self.live) if apart else self.live
        if resumed and resumed.live:
            load_weights(self.live, resumed.live)
        self._stream = copy_stream(hardware.device)
        self._graph_step: CudaGraphStep | None = None
        self._uses_cuda_graph = (
            hardware.device.type == "cuda"
            and strategy.group.size == self.settings.accumulate == 1
            # A user's own encoder may branch in Python, which a replay would not follow.
            and not any(tower.encoder.is_own for tower in network.spec.towers)
        )

    def start(self) -> None:
        self._call: Any = self.strategy.start(self.live, self.clock)
        if self.settings.compile:
            self._call = torch.compile(self._call)

    def batches(self, epoch: int, steps: Iterable[int]) -> Generator[DeviceBatch, None, None]:
        return prefetch(self._batch(s) for step in steps for s in self.sampler.samples(epoch, step))

    def _batch(self, sample: Minibatch) -> DeviceBatch:
        inputs = self.feed.gather(sample, self.strategy.mine(len(sample.indices)))
        targets = {
            str(n): a for n, a in enumerate(self.objective.targets(sample.indices, sample.random))
        }
        return DeviceBatch(sample, Transfer(inputs | targets, self.hardware.device, self._stream))

    def learn(self, batch: DeviceBatch, rate: float) -> Tensor:
        """The batch's loss and error, left on the device. A step's last batch moves the weights."""
        sample, tensors = batch.sample, batch.transfer.arrived()
        step: Callable[[Tensors], Tensor] = partial(self._forward_backward, sample)
        if self._uses_cuda_graph and len(sample.indices) == self.settings.batch_size:
            step = self._graph_step = self._graph_step or CudaGraphStep(step, self.live, tensors)
        self._seed_dropout(sample)
        loss_and_error = step(tensors)
        if sample.last:
            for group in self.optimizer.param_groups:
                group["lr"] = rate * group["factor"]
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.strategy.after_step()
            if self.settings.is_averaged:
                steps = sample.epoch * self.sampler.steps + sample.step
                update_average(self.evaluated, self.live, self.settings.average, steps)
        return loss_and_error

    def _forward_backward(self, sample: Minibatch, tensors: Tensors) -> Tensor:
        inputs = self.feed.inputs(tensors)
        targets = [tensor for name, tensor in tensors.items() if name.isdigit()]
        with self.strategy.accumulating(last=sample.last):
            with nullcontext() if self.features else self.hardware.autocast():
                outputs = self._call(*inputs)
            loss, error = self.objective.loss(
                self.strategy.joined(outputs, len(sample.indices)), targets
            )
            self.strategy.backward(loss * sample.share)
        return torch.stack([loss.detach(), error])

    def _seed_dropout(self, sample: Minibatch) -> None:
        place = f"{sample.epoch} {sample.step} {sample.indices[0]} {self.strategy.group.rank}"
        seed = xxhash.xxh32_intdigest(place.encode(), self.seed)
        if self.hardware.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.hardware.device.type == "mps":
            torch.mps.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def refresh_statistics(self) -> None:
        """The centre never saw an image, so its batch norms are measured afresh."""
        layers = [m for m in self.evaluated.train().modules() if m.training]
        if any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in layers):
            steps = range(min(_STATISTICS_STEPS, self.sampler.steps))
            inputs = (self.feed.inputs(b.transfer.arrived()) for b in self.batches(0, steps))
            torch.optim.swa_utils.update_bn(
                ((pair,) for pair in inputs), _Unpacking(self.evaluated)
            )

    @torch.no_grad()
    def val_outputs(self) -> Tensor:
        """In float32 and in fixed chunks, so that the number of workers changes no bit."""
        model, device, group = self.evaluated.eval(), self.hardware.device, self.strategy.group
        if self.features:
            outputs: Tensor = model(self.features["val"].to(device)).cpu()
            return outputs
        mine = np.array_split(np.arange(len(self.val)), group.size)[group.rank].tolist()
        chunk = network_chunk_size(self._spec, device)
        return torch.cat(group.share(encode(model, self.val.take, mine, device, chunk)))


class _Unpacking(nn.Module):
    """`update_bn` passes one argument, and the network takes crops and their windows."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return self.network(*inputs)


def _freeze_resized(network: Network, optimizer: torch.optim.Optimizer) -> None:
    """CUDA sums the gradient of resized position embeddings in no fixed order.

    They stay in the optimiser, which skips them, since snapshots number its state by parameter.
    A snapshot that has state for them carries on as its run began.
    """
    for tower in network.each_tower:
        for parameter in tower.encoder.resized_parameters():
            if parameter not in optimizer.state:
                parameter.requires_grad_(False)


def _without_unused(network: Network) -> Network:
    """Freeze the layers after the last one that is read. DDP would wait for their gradients."""
    if all(tower.encoder.kind == "built-in" for tower in network.spec.towers):
        return network
    network.eval()(torch.zeros(1, *network.framing.size, 3)).sum().backward()
    for parameter in network.parameters():
        parameter.requires_grad_(parameter.grad is not None)
    network.zero_grad()
    return network
