"""A small wide net behind a whitening layer, after the CIFAR-10 speed records."""

import torch
from torch import Tensor, nn

from pipeline_alex.models.encoders.encoder import Encoder
from pipeline_alex.models.spec import Size

_PATCH = 2 * 2 * 3


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    # Starting near the identity lets the whitened patches reach the head from the first step.
    nn.init.dirac_(conv.weight.data[: min(inputs, outputs)])
    return conv


class Speedrun(Encoder):
    smallest = 9

    def __init__(self, size: Size, *, width: float, **_: object) -> None:
        super().__init__()
        self.whiten = nn.Conv2d(3, 2 * _PATCH, 2)
        self.whiten.weight.requires_grad_(False)
        self.body = nn.Sequential(nn.GELU())
        inputs = 2 * _PATCH
        for channels in (64, 256, 256):
            outputs = 8 * max(1, round(channels * width / 8))
            self.body += nn.Sequential(
                *(_conv(inputs, outputs), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.GELU()),
                *(_conv(outputs, outputs), nn.BatchNorm2d(outputs), nn.GELU()),
            )
            inputs = outputs

    @torch.no_grad()
    def adapt(self, images: Tensor) -> None:
        patches = nn.functional.unfold(images.cpu(), 2, stride=2).transpose(1, 2).flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances.clamp(min=0) + 5e-4).sqrt()).T.reshape(-1, 3, 2, 2)
        self.whiten.weight.copy_(torch.cat([filters, -filters]))
        nn.init.zeros_(self.whiten.get_parameter("bias"))

    def forward(self, images: Tensor) -> Tensor:
        # Maxima of normalised channels are large, and would start the softmax saturated.
        return self.body(self.whiten(images)).amax(dim=(2, 3)) / 3
