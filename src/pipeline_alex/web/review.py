"""The routes of `review`."""

from itertools import islice
from typing import Any

from fastapi import FastAPI, HTTPException, Response
from pydantic import BaseModel

from pipeline_alex.dataset.corrections import Correction
from pipeline_alex.dataset.proposals import Question
from pipeline_alex.errors import explained_os_errors
from pipeline_alex.review.session import AlreadyAnswered, Review, ReviewRound, picture_key
from pipeline_alex.web.guards import Access
from pipeline_alex.web.pictures import picture_response
from pipeline_alex.web.site import Json, new_app

_PICTURE_SIDE = 800
_AHEAD = 4  # questions in one reply, so that the page can preload their pictures
_MOST_NAMES = 5000


class QuestionsRequest(BaseModel):
    skipped: list[str] = []
    first: str | None = None  # after an undo


class AnswerRequest(BaseModel):
    key: str
    option: int = 0
    taken_out: list[int] = []
    typed: str | None = None


class UndoRequest(BaseModel):
    rows: list[Correction]


def review_app(review: Review, access: Access) -> FastAPI:
    app = new_app("pipeline-alex review", "review.html", access)

    @app.post("/questions")
    def questions(wanted: QuestionsRequest) -> Response:
        """The next few that are open, and how many there are."""
        run, skipped = review.run, set(wanted.skipped)
        left = review.open_questions(run)
        keys = sorted((k for k in left if k not in skipped), key=lambda key: key != wanted.first)
        shown = [_shown(key, left[key], run) for key in islice(keys, _AHEAD)]
        return Json({"total": len(run.questions), "open": len(left), "questions": shown})

    @app.post("/answers")
    def answer(given: AnswerRequest) -> Response:
        """Add the answer's rows to the corrections, and return them."""
        try:
            with explained_os_errors():
                return Json({"rows": review.answer(**dict(given))})
        except AlreadyAnswered as error:
            raise HTTPException(409, str(error)) from None

    @app.post("/undo")
    def undo(undone: UndoRequest) -> Response:
        """Take an answer's rows out again."""
        with explained_os_errors():
            review.undo(undone.rows)
        return Json({})

    @app.get("/names")
    def names() -> Response:
        """The labels, to offer while one is typed."""
        return Json(review.run.queue.names[:_MOST_NAMES])

    @app.get("/pictures/{key}", response_class=Response)
    def picture(key: str) -> Response:
        """A picture of a question, by the address that /questions gave."""
        return picture_response(review.root, review.run.pictures.get(key), _PICTURE_SIDE)

    return app


def _shown(key: str, question: Question, run: ReviewRound) -> dict[str, Any]:
    return {
        "key": key,
        "text": question.text,
        "pictures": [
            dict(picture) | {"source": f"pictures/{picture_key(run.entries[picture.path])}"}
            for picture in question.pictures
        ],
        "options": [option.text for option in question.options],
        "confidence": question.confidence,
        "typed": question.typed is not None,
    }
