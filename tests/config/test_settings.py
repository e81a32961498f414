import pytest
from support import REPOSITORY

from pipeline_alex import PipelineError
from pipeline_alex.config.loading import parse_assignments, read_settings, setting_names
from pipeline_alex.config.schema import Config
from pipeline_alex.tasks import checked_config

BASE = "images: photos\ntask: match\n"
NESTED_ALIASES = "a0: &a0 {k: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 50)
)


def load(tmp_path, text, overrides=None, encoding="utf-8"):
    (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
    return checked_config(*read_settings(tmp_path / "config.yaml", overrides))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", "train.epoch is not a setting. Did you mean train.epochs?"),
        ("lr: 0.1", "lr is not a setting. Did you mean train.lr?"),
        ("train.lr: 0.1", "Nest it under its section"),
        ("train: {lr: fast}", "train.lr is 'fast', but it should be a valid number."),
        ("train: {lr: .nan}", "train.lr is nan"),
        ("train: {epochs: yes}", "train.epochs: true is not a value for it"),
        ("train: {epochs: 2.5}", "train.epochs is 2.5"),
        ("train: 3", "train is 3, but it should be a section"),
        ("pack: {size: 224}", "such as [height, width]"),
        ("pack: {size: [224]}", "such as [height, width]"),
        ("pack: {size: [9999, 8]}", "less than or equal to 4096"),
        ("seed: 1\nseed: 2", "line 4: seed is set twice"),
        ("train:\n\tlr: 1", "indent with spaces"),
        ("train: {loss: nll}", "train.loss must be contrastive or rolled"),
        ("train: {strategy: single, workers: 2}", "set train.strategy to ddp"),
        ("train: {augment: {crop: [300, 300]}}", "larger than pack.size"),
        ("train: {epoch_size: 1000000000000}", "less than or equal to 1000000000"),
        ("train: {embedding: 1000000000000}", "less than or equal to 65536"),
        (NESTED_ALIASES, "over 10,000 values"),
        ("train: &self {augment: *self}", "over 10,000 values"),
        pytest.param("seed: " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("seed: " + "9" * 5000, "Write each setting plainly", id="long"),
        pytest.param("#" * 1_000_000, "over 1 MB", id="large"),
        ("index: {pattern: '('}", "index.pattern: missing )"),
    ],
)
def test_a_bad_setting_gets_one_line_that_names_it(tmp_path, text, message):
    with pytest.raises(PipelineError) as error:
        load(tmp_path, BASE + text)
    assert message in str(error.value)
    assert "config.yaml" in str(error.value)
    assert "\n" not in str(error.value)


def test_every_spelling_of_a_number_gives_the_same_settings(tmp_path):
    plain = load(tmp_path, BASE + "seed: 10\ntrain: {lr: 0.001}")
    assert load(tmp_path, BASE + "seed: 010\ntrain: {lr: 1e-3}\npack:\n") == plain
    assert load(tmp_path, BASE, {"seed": "10", "train": {"lr": "1e-3", "threads": "null"}}) == plain


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows_is_read(tmp_path, encoding):
    assert load(tmp_path, "images: café\r\ntask: match\r\n", None, encoding).images == "café"


def test_set_values_are_yaml_and_nest():
    found = parse_assignments(["pack.size=[8, 9]", "train.augment.pad=2", "index.pattern=[a-z](.)"])
    assert found == {
        "pack": {"size": [8, 9]},
        "train": {"augment": {"pad": 2}},
        "index": {"pattern": "[a-z](.)"},
    }


def test_the_docs_name_every_setting():
    page = (REPOSITORY / "docs/settings.md").read_text()
    names = list(setting_names(Config))
    leaves = [n for n in names if not any(other.startswith(n + ".") for other in names)]
    assert [name for name in leaves if f"`{name}`" not in page] == []
