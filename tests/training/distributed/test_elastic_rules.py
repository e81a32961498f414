import pytest
import torch
from support import build, new_project

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.packing.packed import Packed
from pipeline_alex.training.distributed import make_strategy
from pipeline_alex.training.distributed.group import ProcessGroup
from pipeline_alex.training.optimise import make_optimizer
from pipeline_alex.training.stopwatch import Stopwatch


@pytest.mark.parametrize(
    ("strategy", "worker", "centre"),
    [
        # x: 1, 0.9, 0.81; d = -0.095; then 0.905, 0.8145, 0.73305; d = -0.085975
        ("easgd", 0.819025, 0.819025),
        # With momentum 0.5, x: 1, 0.85, 0.6975; d = -0.15125; then 0.84875, 0.6876875,
        # 0.546440625; d = -0.1511546875
        ("eamsgd", 0.6975953125, 0.6975953125),
    ],
)
def test_the_rules_on_a_quadratic_worked_by_hand(strategy, worker, centre):
    """f(x) = x²/2, at a rate of 0.1, exchanging every second step with alpha 0.5."""
    settings = TrainSettings(
        strategy=strategy, lr=0.1, momentum=0.5, weight_decay=0, tau=2, beta=0.5
    )
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(module.weight)
    elastic, optimizer = make_strategy(settings, ProcessGroup()), make_optimizer(module, settings)
    elastic.start(module, Stopwatch({}))
    for _ in range(4):
        module.weight.grad = module.weight.detach().clone()
        optimizer.step()
        elastic.after_step()
    assert (module.weight.item(), elastic.centre.weights.item()) == pytest.approx((worker, centre))


def test_alpha_is_beta_over_the_workers_and_an_exchange_conserves_the_sum():
    elastic = make_strategy(TrainSettings(strategy="easgd", beta=0.9), ProcessGroup())
    assert (
        make_strategy(TrainSettings(strategy="easgd", beta=0.9), ProcessGroup(size=6)).alpha == 0.15
    )
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(module.weight)
    elastic.start(module, Stopwatch({}))
    torch.nn.init.constant_(module.weight, 3)
    for _ in range(elastic.tau):
        elastic.after_step()
    assert (module.weight.item(), elastic.centre.weights.item()) == pytest.approx((1.2, 2.8))


def test_the_saved_centre_has_batch_norm_statistics_of_its_own(tmp_path):
    train = {"model": "speedrun", "width": 0.1, "strategy": "easgd", "tau": 2, "lr": 0.05}
    train |= {"batch_size": 64, "epochs": 5, "augment": {"mirror": False}}
    build(root := new_project(tmp_path, "classify", train=train), "train")
    network, split = (
        Checkpoint.read(root / "results/train/model.pt").network(),
        Packed(root / "results/pack")["train"],
    )
    norm, inputs = network.towers[0].encoder.body[3], []
    norm.register_forward_pre_hook(lambda _, given: inputs.extend(given))
    network(torch.from_numpy(split.take(range(len(split)))))
    torch.testing.assert_close(norm.running_mean, inputs[0].mean(dim=(0, 2, 3)))
