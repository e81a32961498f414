"""Every setting, with its default, its meaning, and what a change to it redoes."""

import codecs
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

TaskName = Literal["match", "classify", "tag"]  # each is a folder under tasks/
DEMO_IMAGES = "data/demo"
BUILT_IN_MODELS = ("alexnet", "bn_inception", "convnet", "linear", "speedrun")
ELASTIC = ("easgd", "eamsgd")

# A change to a setting redoes its stage from the start, unless the setting is marked as one of:
CONTINUES = "continues"  # a training run resumes from its newest snapshot
NO_RESULT = "no result"  # nothing is due

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=8, le=4096)]
Level = Annotated[int, Field(ge=0, le=255)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Name = Annotated[str, Field(min_length=1)]
Headers = Name | Annotated[list[Name], Field(min_length=1)]
Meaning = Literal[
    "path", "label", "split", "fold", "role", "variant", "group", "id",
    "box", "corners", "centre", "a", "b", "item", "parent", "category",
]  # fmt: skip
Named = dict[Meaning, Headers | None]  # the header of the column with each meaning
Format = Literal[
    "auto", "plain", "products", "shopify", "magento", "woocommerce", "feed", "bigcommerce",
    "prestashop", "class_lists", "label_files",
]  # fmt: skip
BOXES: tuple[Meaning, ...] = ("box", "corners", "centre")


def listed(names: Headers | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def setting(default: Any, meaning: str, kind: str | None = None) -> Any:
    return Field(default, description=meaning, json_schema_extra={"kind": kind})


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[info.field_name or ""]
        if isinstance(value, bool) and field.annotation is not bool:
            raise ValueError(f"{str(value).lower()} is not a value for it. {field.description}.")
        if value is None and isinstance(field.default, Section):
            return {}  # a heading with nothing under it
        return None if value in ("null", "~") else value  # --config passes these on as text


class IndexSettings(Section):
    layout: Literal["auto", "names", "batches", "idx", "lists", "folders", "table"] = setting(
        "auto", "How to read `images`: auto, names, batches, idx, lists, folders or table"
    )
    table: Headers | dict[Name, Named] | None = setting(
        None, "The tables or lists to read, relative to the image folder; * is a wildcard"
    )
    format: Format = setting("auto", "The table's format: plain, or a shop's, such as shopify")
    columns: Named = setting(
        {}, "The header of each column, such as path, label or split; null: no such column"
    )
    label_names: Name | None = setting(
        None, "A file of names for numbered labels, or for the positions of a label vector"
    )
    separator: Name | None = setting(
        None, "What separates the tags in a cell: a character, space or none; null: detected"
    )
    download: bool = setting(False, "Fetch the images that a table gives only as URLs")
    encoding: Name | None = setting(
        None, "The text encoding of a table or list, if not UTF-8, UTF-16 or cp1252"
    )
    pattern: Name | None = setting(
        None, "A regular expression that finds the groups `item` and `variant` in a file's name"
    )
    label_depth: Count | None = setting(None, "How many folder levels make a label; null: all")
    classes: tuple[Name, ...] = setting(
        (), "classify: class names in English, for zero-shot labels of unlabelled images"
    )
    val: Annotated[float, Field(gt=0, lt=0.5)] = setting(
        0.1, "Share of the data for val, if it has no val split"
    )
    test: Annotated[float, Field(gt=0, lt=0.5)] = setting(
        0.1, "Share of the data for test, if it has no test split"
    )
    corrections: Name = setting("config/corrections.csv", "The table of label corrections")

    @property
    def tables(self) -> dict[str, Named]:
        """Each table's name, with its own columns if they are not those of `columns`."""
        if isinstance(self.table, dict):
            return self.table
        return {name: {} for name in listed(self.table)}

    @model_validator(mode="after")
    def _columns_fit_their_meaning(self) -> Self:
        for columns in (self.columns, *self.tables.values()):
            for meaning, names in columns.items():
                count = len(listed(names))
                if meaning in BOXES and count not in (0, 1, 4):
                    raise ValueError(f"columns.{meaning} takes four headers, or one for all four.")
                if meaning not in (*BOXES, "path", "label", "split", "role") and count > 1:
                    raise ValueError(f"columns.{meaning} takes one header.")
        return self

    @field_validator("pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern and not re.compile(pattern).groups:
                raise re.error("it has no group")
        except re.error as error:
            raise ValueError(rf"{error}. Write one such as '^(?P<item>\d{{7}})'.") from error
        return pattern

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            return encoding and codecs.lookup(encoding).name
        except LookupError as error:
            raise ValueError(f"{error}. Use a Python name such as cp1251 or shift_jis.") from error


class PackSettings(Section):
    size: tuple[Side, Side] = setting((224, 224), "[height, width] of the packed images")
    resize: Literal["pad", "crop", "stretch"] = setting(
        "pad", "pad keeps the whole image, crop fills the frame, stretch distorts"
    )
    background: tuple[Level, Level, Level] = setting(
        (255, 255, 255), "RGB for padding and under transparency"
    )
    batch_size: Annotated[int, Field(ge=2, le=65536)] = setting(
        256, "The most images in one batch file"
    )
    max_bad: Share = setting(0.05, "Stop if more than this share of the images cannot be read")
    near_duplicates: bool = setting(True, "Find near duplicates, and keep leaks out of the scores")
    jobs: Annotated[int, Field(ge=1, le=1000)] = setting(
        1, "Snakemake jobs to spread packing over, for a cluster", NO_RESULT
    )


class FeatureSource(Section):
    """A feature source: an encoder, its input, and which of its outputs is used."""

    model: Name = setting(..., "A pretrained encoder")
    layer: Whole | None = setting(
        None, "The layer whose feature map is used; null: the pooled output"
    )
    grey: bool = setting(False, "Give the encoder the image in greyscale")
    size: tuple[Side, Side] | None = setting(
        None, "[height, width] of the encoder's input; null: as packed"
    )


class Augment(Section):
    crop: tuple[Side, Side] | None = setting(
        None, "[height, width] of a random crop; validation takes the centre"
    )
    pad: Annotated[Whole, Field(le=4096)] = setting(
        0, "Pixels added on each side before the random crop"
    )
    mirror: bool = setting(True, "Mirror half of the images")
    alternate: bool = setting(False, "Mirror each image in every other epoch, not at random")
    per_batch: bool = setting(False, "One crop and mirror for a whole batch")
    colour: Share = setting(0.0, "Strength of changes to hue, saturation and brightness")


class TrainSettings(Section):
    model: Name = setting(
        "auto",
        "auto, a built-in name, a timm or Hugging Face name, a folder, or package.module:function",
    )
    pretrained: bool = setting(True, "Start a timm or Hugging Face model from published weights")
    candidates: Annotated[tuple[Name, ...], Field(min_length=1)] = setting(
        ("facebook/dinov2-small", "resnet18.a1_in1k"), "The encoders that auto selects from"
    )
    budget: Positive | None = setting(
        None, "Compute for encoder selection and encoding, in trillions of FLOPs; null: no limit"
    )
    views: Annotated[tuple[FeatureSource, ...], Field(min_length=1)] | None = setting(
        None, "The feature sources, as a list of {model, layer, grey, size}; null: selected on val"
    )
    fit: bool = setting(
        True, "Fit the head on frozen features (PCA whitening, a linear probe) before epoch 1"
    )
    fit_images: Count = setting(100_000, "The most training images that the fit uses")
    freeze: bool = setting(False, "Train only the head, on cached features")
    mirror_average: bool = setting(False, "Average the features of an image and its mirror image")
    start_from: Name | None = setting(None, "A snapshot or model.pt to start from")
    embedding: Annotated[Whole, Field(le=65536)] | None = setting(
        None, "Dimensions of the embedding; null: automatic; 0: no head"
    )
    dropout: BelowOne = setting(0.5, "Dropout in the fully connected layers of alexnet and convnet")
    maxout: Literal[1, 2, 4] = setting(1, "Maxout pieces in those layers; 1: ReLU")
    width: Annotated[Positive, Field(le=64)] = setting(1.0, "Multiplies the channels of speedrun")

    epochs: Whole = setting(10, "Epochs of gradient descent; 0 for none", CONTINUES)
    epoch_size: Annotated[Count, Field(le=10**9)] | None = setting(
        None, "Images per epoch; null: the training split"
    )
    batch_size: Annotated[int, Field(ge=2, le=10**7)] = setting(
        64, "Images per batch, over all workers"
    )
    accumulate: Count = setting(1, "Batches per optimiser step")
    shuffle: bool = setting(True, "A new order in every epoch")
    patience: Count | None = setting(
        None, "Stop after this many validations without a better score", CONTINUES
    )
    optimizer: Literal["adamw", "sgd"] = setting("adamw", "adamw or sgd")
    lr: Positive = setting(1e-3, "Learning rate")
    bias_lr: Positive = setting(1.0, "Multiplies the learning rate of biases")
    momentum: BelowOne = setting(0.9, "Momentum of sgd and eamsgd")
    nesterov: bool = setting(False, "Nesterov's momentum for sgd")
    weight_decay: Amount = setting(
        1e-4, "Applies to weights, not to biases or normalisation layers"
    )
    average: BelowOne = setting(0.0, "Decay of a moving average of the weights; 0: none")
    schedule: Literal["constant", "cosine", "step", "exponential", "auto"] = setting(
        "constant",
        "Learning-rate schedule: constant, cosine, step, exponential, or auto (on a plateau)",
    )
    warmup: Amount = setting(0.0, "Epochs over which the learning rate rises from zero")
    lr_factor: Positive = setting(
        0.1, "step, exponential, auto: each drop multiplies the learning rate by this"
    )
    lr_steps: tuple[Count, ...] = setting((20, 40), "step: the epochs after which the rate drops")
    lr_every: Count = setting(2, "exponential: epochs between drops")
    lr_after: Whole = setting(5, "auto: no drop until after this epoch")
    lr_threshold: float = setting(
        0.01, "auto: drop if val error fell by less than this in two epochs"
    )

    loss: Name = setting(
        "auto",
        "classify: nll (auto) or squared_error; match: contrastive (auto) or rolled; tag: nll",
    )
    label_smoothing: BelowOne = setting(0.0, "classify, tag: label smoothing")
    balance: bool = setting(False, "classify: weigh each class equally, whatever its size")
    temperature: Positive = setting(0.07, "match: divides the cosines before the softmax")
    negatives: Annotated[Count, Field(le=10_000)] = setting(
        5, "match: negatives per query, in the rolled loss and the 1-of-N error"
    )
    augment: Augment = setting(Augment(), "Random changes to training images")
    seed: Seed | None = setting(None, "Seeds training but not the splits; null: the top-level seed")

    device: Literal["auto", "cpu", "cuda", "mps"] = setting(
        "auto", "auto, cpu, cuda or mps", CONTINUES
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto", "float32, bfloat16, or auto: bfloat16 where the hardware has it"
    )
    compile: bool = setting(False, "Use torch.compile, which helps on a GPU", CONTINUES)
    threads: Annotated[Count, Field(le=4096)] | None = setting(
        None, "CPU threads over all workers; null: every core", CONTINUES
    )
    strategy: Literal["single", "ddp", "easgd", "eamsgd"] = setting(
        "ddp", "How workers share the model: single, ddp, easgd or eamsgd"
    )
    workers: Annotated[int, Field(ge=1, le=1024)] = setting(
        1, "Training processes, one per GPU", CONTINUES
    )
    jobs: Annotated[int, Field(ge=1, le=1000)] = setting(
        1, "Snakemake jobs to spread encoding over, for a cluster", NO_RESULT
    )
    tau: Count = setting(10, "easgd, eamsgd: steps between exchanges with the centre model")
    beta: Annotated[float, Field(gt=0, le=1)] = setting(
        0.9, "easgd, eamsgd: the moving rate of an exchange is beta / workers"
    )

    validate_every: Count = setting(1, "Epochs between validations")
    snapshot_every: Count = setting(1, "Epochs between snapshots", NO_RESULT)
    snapshot_minutes: Positive = setting(
        10.0, "Also take a snapshot after this many minutes", NO_RESULT
    )
    keep_snapshots: Count = setting(3, "How many of the newest snapshots are kept", NO_RESULT)
    log_every: Whole = setting(0, "Steps between log lines of loss and error; 0: none", NO_RESULT)
    profile: bool = setting(False, "Profile a few steps after the first epoch", NO_RESULT)

    @field_validator("precision", "maxout", mode="before")
    @classmethod
    def _usual_spellings(cls, value: Any) -> Any:
        names = {"fp32": "float32", "32": "float32", "bf16": "bfloat16", "1": 1, "2": 2, "4": 4}
        return names.get(str(value), value)

    @property
    def model_names(self) -> list[str]:
        return [self.model, *self.candidates, *(view.model for view in self.views or ())]

    @property
    def is_frozen(self) -> bool:
        return self.freeze and (self.has_pretrained_encoder or bool(self.start_from))

    @property
    def is_averaged(self) -> bool:
        return self.average > 0 and self.strategy not in ELASTIC

    def overruled(self) -> list[str]:
        """A warning for each setting that has no effect because of another."""
        elastic = self.strategy in ELASTIC
        messages = []
        if self.freeze and not self.is_frozen:
            messages.append("train.freeze is not applied: the encoder is not pretrained")
        if elastic and self.average > 0:
            messages.append("train.average is not applied: the centre model is already an average")
        if elastic and self.optimizer != "sgd":
            messages.append(
                f"train.optimizer is not applied: {self.strategy} is SGD, which may need a higher "
                "train.lr"
            )
        if self.is_frozen and (self.augment.pad or self.augment.colour):
            messages.append(
                "train.augment is not applied, except the crop's size: frozen features are cached"
            )
        return messages

    @property
    def has_pretrained_encoder(self) -> bool:
        return self.pretrained and (bool(self.views) or self.model not in BUILT_IN_MODELS)


class EvaluateSettings(Section):
    examples: Annotated[int, Field(ge=1, le=50)] = setting(
        12, "Mistakes that the report pictures; half as many for each group, if there are several"
    )
    resamples: Annotated[int, Field(ge=100, le=100_000)] = setting(
        1000, "Bootstrap resamples for the 95% intervals"
    )
    train_images: Count = setting(2000, "About how many training images the report scores")
    baselines: bool = setting(True, "Also score raw pixels and the untrained encoder")


class Config(Section):
    images: Name = setting(
        ..., "A folder of images, or a table of them; a relative path starts at the project"
    )
    task: TaskName = setting(..., "match, classify or tag")
    seed: Seed = setting(0, "Seeds the splits and training")
    demo: bool = setting(False, f"Generate a catalogue at {DEMO_IMAGES} if there is none")
    index: IndexSettings = setting(IndexSettings(), "Finding images and labels")
    pack: PackSettings = setting(PackSettings(), "Writing the batches")
    mean: Section = setting(Section(), "Has no settings")
    labels: Section = setting(Section(), "Has no settings")
    train: TrainSettings = setting(TrainSettings(), "Training")
    evaluate: EvaluateSettings = setting(EvaluateSettings(), "Scores and the report")
    propose: Section = setting(Section(), "Has no settings")

    @property
    def train_seed(self) -> int:
        return self.seed if self.train.seed is None else self.train.seed

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        train, crop = self.train, self.train.augment.crop
        if crop and (crop[0] > self.pack.size[0] or crop[1] > self.pack.size[1]):
            raise ValueError("train.augment.crop is larger than pack.size. Lower it.")
        if train.strategy == "single" and train.workers > 1:
            raise ValueError("train.workers is over 1, so set train.strategy to ddp.")
        if train.strategy == "ddp" and train.batch_size < 2 * train.workers:
            raise ValueError("train.batch_size is shared by train.workers. Give each 2 or more.")
        if train.model == "auto" and not train.pretrained:
            raise ValueError(
                "train.model: auto compares pretrained encoders, but train.pretrained is false. "
                "Name a model, such as speedrun or convnet."
            )
        return self


def names_of_kind(section: Section, kind: str) -> set[str]:
    fields = type(section).model_fields
    return {name for name, field in fields.items() if field.json_schema_extra == {"kind": kind}}
