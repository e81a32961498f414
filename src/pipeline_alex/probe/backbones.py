"""What the usual encoders cost, and the input sizes that suit them. No torch, as `init` uses it."""

import math
from dataclasses import dataclass

from pipeline_alex.models.spec import Size

TERAFLOP = 1e12
# Resolution past the usual gains little, so it is bought only with this share of the budget.
_SHARE_FOR_EXTRA_RESOLUTION = 0.1
_MAX_ASPECT = 3.0


@dataclass(frozen=True)
class Sides:
    """Input sizes, each as the side of a square of that area."""

    least: int
    usual: int
    largest: int


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """One forward pass of an encoder, and the feature sources that it offers."""

    name: str
    flops_per_pixel: float = 0  # 0 if unknown
    stride: int = 1  # the input's sides are multiples of this
    sides: Sides | None = None  # without them, it takes the packed size
    map_layers: tuple[int, ...] = ()  # whose feature maps are tried
    map_cost_share: float = 1.0  # of the FLOPs, up to the last of those
    colour_layers: tuple[int, ...] = ()  # early ones, which still hold the plain colours
    grey: bool = False  # it sees a grey image, and offers only its feature maps
    square: bool = False  # it was trained on images squashed to a square

    def flops(self, size: Size) -> float:
        return self.flops_per_pixel * math.prod(size)

    def least_size(self, image: Size) -> Size:
        return self._size_of_area(image, 0)

    def affordable_size(self, image: Size, flops_per_image: float) -> Size | None:
        """The input size for images of this size, or None if even the least costs too much."""
        if not self.sides:
            return image
        affordable_area = flops_per_image / self.flops_per_pixel
        if affordable_area < self.sides.least**2:
            return None
        wanted_area = max(self.sides.usual**2, affordable_area * _SHARE_FOR_EXTRA_RESOLUTION)
        return self._size_of_area(image, min(affordable_area, wanted_area, self.sides.largest**2))

    def _size_of_area(self, image: Size, area: float) -> Size:
        if not self.sides:
            return image
        least_area = self.sides.least**2
        if self.square:
            side = int(math.sqrt(max(least_area, area))) // self.stride * self.stride
            return side, side
        return size_with_area(image, max(least_area, min(area, math.prod(image))), self.stride)


def size_with_area(image: Size, area: float, stride: int) -> Size:
    """A size of about that area, in the image's proportions up to 1:3."""
    aspect = min(_MAX_ASPECT, max(1 / _MAX_ASPECT, image[0] / image[1]))
    width = math.sqrt(area / aspect)

    def rounded(side: float) -> int:
        return max(8, stride, stride * round(side / stride))

    return rounded(width * aspect), rounded(width)


GREY_RESNET = Backbone(
    name="resnet18.a1_in1k",
    flops_per_pixel=45e3,
    stride=8,
    sides=Sides(least=80, usual=206, largest=256),
    map_layers=(2,),
    grey=True,
)
RESNET = Backbone(
    name="resnet18.a1_in1k",
    flops_per_pixel=80e3,
    stride=16,
    sides=Sides(least=64, usual=128, largest=160),
    map_layers=(3,),
    map_cost_share=0.8,
    colour_layers=(0,),
)
DINO = Backbone(
    name="facebook/dinov2-small",
    flops_per_pixel=235e3,
    stride=14,
    sides=Sides(least=84, usual=184, largest=224),
    map_layers=(8,),
    map_cost_share=0.75,
)
DINO_BASE = Backbone(
    name="facebook/dinov2-base",
    flops_per_pixel=900e3,
    stride=14,
    sides=Sides(least=112, usual=184, largest=224),
    map_layers=(8,),
    map_cost_share=0.75,
)
SIGLIP = Backbone(
    name="google/siglip2-base-patch16-224",
    flops_per_pixel=700e3,
    stride=16,
    sides=Sides(least=144, usual=224, largest=224),
    square=True,
)
BACKBONES = [GREY_RESNET, RESNET, DINO, DINO_BASE, SIGLIP]
