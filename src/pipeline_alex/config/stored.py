"""Settings as receipts, hashes and model files hold them."""

from typing import Any

from pipeline_alex.config.schema import NO_RESULT, Section, names_of_kind
from pipeline_alex.records import Stored

# Format 1 stored these even at their defaults, and its hashes depend on that. Never add to them:
# any other setting is stored only when it is changed, so that adding it makes nothing due.
_FORMAT_1 = {
    "Config": "images task seed demo index pack mean labels train evaluate",
    "IndexSettings": "layout table columns encoding pattern label_depth val test corrections",
    "PackSettings": "size resize background batch_size max_bad near_duplicates jobs",
    "TrainSettings": """
        model pretrained candidates views fit fit_images freeze mirror_average start_from
        embedding dropout maxout width epochs epoch_size batch_size accumulate shuffle patience
        optimizer lr bias_lr momentum nesterov weight_decay average schedule warmup lr_factor
        lr_steps lr_every lr_after lr_threshold loss label_smoothing balance temperature negatives
        augment seed device precision compile threads strategy workers tau beta validate_every
        snapshot_every snapshot_minutes keep_snapshots log_every profile""",
    "FeatureSource": "model layer grey",
    "Augment": "crop pad mirror alternate per_batch colour",
    "EvaluateSettings": "examples resamples train_images baselines",
}


def stored_settings(section: Section) -> Stored:
    always = _FORMAT_1.get(type(section).__name__, "").split()
    return {
        name: _plain(getattr(section, name))
        for name, field in type(section).model_fields.items()
        if name in always or getattr(section, name) != field.default
    }


def results_settings(section: Section) -> Stored:
    """Those that can change a result, with inner sections under dotted names."""
    flat: Stored = {}
    without_result = names_of_kind(section, NO_RESULT)
    for name, value in stored_settings(section).items():
        if isinstance(inner := getattr(section, name), Section):
            flat |= {f"{name}.{key}": item for key, item in results_settings(inner).items()}
        elif name not in without_result:
            flat[name] = value
    return flat


def _plain(value: Any) -> Any:
    if isinstance(value, Section):
        return stored_settings(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
