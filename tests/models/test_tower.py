import pytest
import torch

from pipeline_alex.models.encoders.built_in import BUILT_IN
from pipeline_alex.models.spec import EncoderSpec, TowerSpec
from pipeline_alex.models.tower import Tower

SIZE, CROP = (10, 14), (6, 8)


@pytest.mark.parametrize("window", [None, (0, 0, 0), (4, 1, 0), (1, 5, 1)])
def test_a_crop_loses_the_part_of_the_mean_image_that_lies_under_it(window):
    named = EncoderSpec(kind="built-in", name="linear", details={})
    spec = TowerSpec(
        encoder=named, grey=False, layers=[None], root=False, unit=False, grid_numbers=1
    )
    tower = Tower(spec, BUILT_IN["linear"](CROP), SIZE, CROP)
    image, mean = torch.randint(256, (2, *SIZE, 3), generator=torch.Generator().manual_seed(0))
    tower.use_mean_image(mean.permute(2, 0, 1))
    top, left, mirrored = window or (2, 3, 0)

    def cropped(pixels):
        part = pixels[None, top : top + CROP[0], left : left + CROP[1]]
        return part.flip(2) if mirrored else part

    found = tower.normalised(cropped(image), window and torch.tensor([window]))
    torch.testing.assert_close(found.permute(0, 2, 3, 1), cropped(image - mean) / 255)
