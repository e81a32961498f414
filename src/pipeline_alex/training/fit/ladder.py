"""What the usual encoders cost, and the size that suits each. `init` asks too, so no torch."""

import math
from dataclasses import dataclass

from pipeline_alex.models.spec import Size

TRILLION = 1e12
# Detail past the usual gains little, so it is bought only with this share of the budget.
_SHARE_FOR_DETAIL = 0.1


@dataclass(frozen=True)
class Rung:
    """One pass of an encoder over an image."""

    name: str
    operations: float = 0  # for each pixel
    unit: int = 1  # its sides are multiples of this
    sides: tuple[int, int, int] | None = None  # of squares like its least, usual and largest input
    grids: tuple[int, ...] = ()  # the layers whose grids are tried
    grid_share: float = 1.0  # of the operations, up to the last of those
    grey: bool = False  # then it gives its grids alone
    square: bool = False  # it learnt on images squashed to one size, and gets that if it can
    colour_grids: tuple[int, ...] = ()  # early layers, which still hold the plain colours

    def cost(self, size: Size) -> float:
        return self.operations * size[0] * size[1]

    def least_size(self, image: Size) -> Size:
        return self._shaped(image, 0)

    def size(self, image: Size, per_image: float) -> Size | None:
        """The input that so many operations buy for images of that size, if any."""
        if not self.sides:
            return image
        least, usual, largest = (side**2 for side in self.sides)
        affordable = per_image / self.operations
        if affordable < least:
            return None
        wanted = min(largest, max(usual, affordable * _SHARE_FOR_DETAIL))
        return self._shaped(image, min(affordable, wanted))

    def _shaped(self, image: Size, area: float) -> Size:
        if not self.sides:
            return image
        area = max(self.sides[0] ** 2, area if self.square else min(area, math.prod(image)))
        if self.square:
            return (side := int(math.sqrt(area)) // self.unit * self.unit), side
        return shaped(image, area, self.unit)


def shaped(image: Size, area: float, unit: int) -> Size:
    """A size of about that area, in the image's proportions up to 1:3."""
    aspect = min(3.0, max(1 / 3, image[0] / image[1]))
    width = math.sqrt(area / aspect)
    rows, columns = (max(8, unit * max(1, round(side / unit))) for side in (width * aspect, width))
    return rows, columns


GREY_RESNET = Rung("resnet18.a1_in1k", 45e3, 8, (80, 206, 256), (2,), grey=True)
RESNET = Rung("resnet18.a1_in1k", 80e3, 16, (64, 128, 160), (3,), 0.8, colour_grids=(0,))
DINO = Rung("facebook/dinov2-small", 235e3, 14, (84, 184, 224), (8,), 0.75)
DINO_BASE = Rung("facebook/dinov2-base", 900e3, 14, (112, 184, 224), (8,), 0.75)
SIGLIP = Rung("google/siglip2-base-patch16-224", 700e3, 16, (144, 224, 224), square=True)
LADDER = [GREY_RESNET, RESNET, DINO, DINO_BASE, SIGLIP]
