import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import build, shell
from torch import nn

from pipeline_alex import PipelineError
from pipeline_alex.models.device import find_hardware, memory_format
from pipeline_alex.models.encoders.built_in import BUILT_IN
from pipeline_alex.models.encoders.classic import Maxout
from pipeline_alex.models.encoders.encoder import Encoder, MapPool
from pipeline_alex.models.tower import layer_shapes
from pipeline_alex.models.windows import crop_batch, inside

OPTIONS = {"maxout": 1, "dropout": 0.5, "width": 1.0}


def on_meta(name, side, **options):
    with torch.device("meta"):
        encoder = BUILT_IN[name]((side, side), **OPTIONS | options)
    width = encoder(torch.empty(2, 3, side, side, device="meta")).shape[1]
    return encoder, width, sum(p.numel() for p in encoder.parameters())


def shapes(body, side, kind):
    grid, found = torch.empty(1, 3, side, side, device="meta"), []
    for layer in body:
        grid = layer(grid)
        found += [tuple(grid.shape[1:3])] if type(layer).__name__ == kind else []
    return found


def test_alexnet_has_the_published_size_and_shapes():
    encoder, width, count = on_meta("alexnet", 227)
    assert count + (width + 1) * 1000 == 60_965_224
    assert shapes(encoder.body, 227, "Conv2d") == [
        (96, 55),
        (256, 27),
        (384, 13),
        (384, 13),
        (256, 13),
    ]
    assert [type(layer).__name__ for layer in encoder.body[2:4]] == [
        "MaxPool2d",
        "LocalResponseNorm",
    ]
    assert on_meta("alexnet", 227, maxout=2)[1] == 2048
    assert on_meta("alexnet", 67)[1] == on_meta("alexnet", 98)[1] == on_meta("alexnet", 99)[1]


def test_alexnets_normalisation_is_krizhevskys():
    normalise = on_meta("alexnet", 227)[0].body[3]
    found = normalise(torch.tensor([10.0, 20, 30, 40, 50, 60]).view(1, 6, 1, 1))[0, 2].item()
    assert found == pytest.approx(30 / (2 + 1e-4 * (100 + 400 + 900 + 1600 + 2500)) ** 0.75)


def test_maxout_takes_the_larger_of_each_two():
    assert Maxout(2)(torch.tensor([[1.0, -2, -5, -3]])).tolist() == [[1, -3]]


def test_convnet_and_linear_have_the_sizes_worked_by_hand():
    assert on_meta("convnet", 32)[1:] == (512, 76 * 32 + 801 * 64 + (64 * 8 * 8 + 1) * 512)
    assert on_meta("linear", 28)[1:] == (3 * 28 * 28, 0)


def test_bn_inception_has_the_published_size_and_shapes():
    encoder, width, count = on_meta("bn_inception", 32)
    assert round((count + (width + 1) * 10) / 1e6, 2) == 2.66
    assert shapes(encoder.body, 32, "Block") == [
        (128, 32),
        (256, 16),
        (288, 16),
        (304, 16),
        (752, 8),
        (512, 8),
    ]
    assert all(m.bias is None for m in encoder.modules() if isinstance(m, nn.Conv2d))


def test_speedruns_first_layer_whitens():
    images = nn.functional.interpolate(
        torch.randn(200, 3, 8, 8), scale_factor=2
    ) + 0.3 * torch.randn(200, 3, 16, 16)
    encoder = BUILT_IN["speedrun"]((16, 16), **OPTIONS)
    encoder.adapt(images)
    outputs = encoder.whiten(images)[:, :12, ::2, ::2].transpose(0, 1).flatten(1)
    torch.testing.assert_close(outputs.cov(), torch.eye(12), atol=0.02, rtol=0)


@given(st.integers(1, 9), st.integers(1, 9))
def test_grid_pooling_equals_torchs(rows, columns):
    grid = torch.rand(2, 3, 9, 11)
    expected = nn.functional.adaptive_avg_pool2d(grid, (rows, columns))
    torch.testing.assert_close(MapPool((9, 11), (rows, columns))(grid), expected)


@given(st.integers(-2, 4), st.integers(-2, 5), st.integers(0, 1))
def test_a_window_equals_pad_slice_and_flip(top, left, mirrored):
    images, windows = torch.rand(3, 6, 8, 3), torch.tensor([[top, left, mirrored]])
    found = crop_batch(images, torch.tensor([2]), windows, (4, 5)) * inside(windows, (4, 5), (6, 8))
    expected = np.pad(images[2], ((2, 2), (2, 2), (0, 0)))[top + 2 : top + 6, left + 2 : left + 7]
    assert (found[0].numpy() == (expected[:, ::-1] if mirrored else expected)).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet_18", "Did you mean resnet18?"),
        ("alexnet", "needs 67 pixels"),
        ("./nowhere", "not a folder"),
        ("no.such.module:build", "cannot import"),
    ],
)
def test_a_bad_model_name_says_what_to_do(project, model, message):
    with pytest.raises(PipelineError, match=message):
        build(project, train={"model": model})


@pytest.mark.slow
@pytest.mark.parametrize("model", ["resnet18", "facebook/dinov2-small"])
def test_without_a_network_the_way_out_is_named(project, tmp_path, model):
    shell(project, f"sed -i.old 's,model: convnet,model: {model},' config/config.yaml")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    assert "convnet and speedrun need no" in shell(
        project, "pipeline-alex train", fails=True, **offline
    )


def test_float32_on_cuda_is_not_tf32_and_an_apple_gpu_avoids_channels_last(monkeypatch):
    for name in ("device_count", "set_device", "is_bf16_supported"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, **__: 1)
    with torch.backends.cudnn.flags(allow_tf32=True):
        find_hardware("cuda")
        assert not torch.backends.cudnn.allow_tf32
    assert memory_format(torch.device("mps")) == torch.contiguous_format


def test_too_many_gpus_names_the_setting():
    with pytest.raises(PipelineError, match=r"99 GPUs.*Lower train.workers"):
        find_hardware("cuda", workers=99)


@pytest.mark.parametrize(
    ("work", "remedy"),
    [
        ("models.features.TowerPass.__call__", "Stop what else is using it"),
        ("training.learner.Learner.learn", "Lower train.batch_size"),
    ],
)
def test_too_little_memory_names_what_would_help(project, encoders, monkeypatch, work, remedy):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(f"pipeline_alex.{work}", exhausted)
    with pytest.raises(PipelineError, match=remedy):
        build(project, train={"views": [{"model": encoders["resnet"]}]})


@pytest.mark.parametrize(
    ("error", "reported"),
    [
        (RuntimeError("Kernel size can't be greater than actual input size"), PipelineError),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), RuntimeError),
        (torch.AcceleratorError("CUDA error: unspecified launch failure"), torch.AcceleratorError),
    ],
)
def test_only_the_encoders_own_error_is_blamed_on_the_image_size(error, reported):
    class Failing(Encoder):
        def forward(self, images):
            raise error

    with pytest.raises(reported):
        layer_shapes(Failing(), (8, 8), [None], "failing")


def test_converting_a_twin_leaves_the_original_as_it_was():
    encoder = BUILT_IN["speedrun"]((16, 16), width=0.1)
    twin = encoder.twin()
    assert twin.whiten.weight.data_ptr() == encoder.whiten.weight.data_ptr()
    twin.half()
    assert torch.half not in {weight.dtype for weight in encoder.state_dict().values()}
