"""The shapes of `serve`'s answers."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from urllib.parse import quote

from pipeline_alex.serving.catalogue_index import Assignment, CatalogueIndex, Colour, Match
from pipeline_alex.serving.live import Live, Serving
from pipeline_alex.serving.model import Prediction


@dataclass(frozen=True)
class Reply:
    release: str  # its name, or a short hash of a model that is no release


@dataclass(frozen=True)
class ModelFacts:
    path: str
    id: str | None  # a hash of the file
    task: str
    classes: int


@dataclass(frozen=True)
class CatalogueFacts:
    images: int
    items: int
    columns: list[str]


@dataclass(frozen=True)
class Health(Reply):
    status: str  # "ok", or "stale" while a new file cannot be used
    model: ModelFacts
    catalogue: CatalogueFacts | None
    problems: list[str]

    @classmethod
    def of(cls, live: Live, now: Serving) -> "Health":
        problems = list(live.problems.values())
        model, index = now.model, now.catalogue.index if now.catalogue else None
        return cls(
            model.name,
            "stale" if problems else "ok",
            ModelFacts(str(model.path), model.digest, model.task, len(model.classes)),
            CatalogueFacts(len(index.entries), len(index.labels), index.columns) if index else None,
            problems,
        )


@dataclass(frozen=True)
class Embedded(Reply):
    embedding: list[float]


@dataclass(frozen=True)
class Guess:
    label: str
    confidence: float | None  # none past the tenth item of a catalogue


@dataclass(frozen=True)
class Predicted(Reply, Guess):
    runners_up: list[Guess]


@dataclass(frozen=True)
class Tagged(Predicted):
    tags: list[Guess]  # all that apply


@dataclass(frozen=True)
class Assigned(Predicted):
    decision: str


@dataclass(frozen=True)
class PicturedColour(Colour):
    picture: str


@dataclass(frozen=True)
class Result(Match):
    colours: tuple[PicturedColour, ...] = field(kw_only=True)
    picture: str


@dataclass(frozen=True)
class SearchReply(Reply):
    decision: str | None
    probability_new: float | None  # that the photo shows none of the catalogue's items
    results: list[Result]


def result(match: Match, index: CatalogueIndex) -> dict[str, object]:
    def pictured(found: Match | Colour) -> dict[str, object]:
        return asdict(found) | {"picture": f"pictures/{quote(index.entry_of(found).content)}"}

    return pictured(match) | {"colours": list(map(pictured, match.colours))}


def with_runners_up(best: Prediction | Assignment) -> dict[str, object]:
    others = _guesses(best.runners_up)
    return {"label": best.label, "confidence": best.confidence, "runners_up": others}


def predicted(best: Prediction) -> dict[str, object]:
    return with_runners_up(best) | ({} if best.tags is None else {"tags": _guesses(best.tags)})


def _guesses(pairs: Iterable[tuple[str, float | None]]) -> list[dict[str, object]]:
    return [{"label": label, "confidence": probability} for label, probability in pairs]
