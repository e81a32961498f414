"""The routes of `review`."""

from typing import Any

from fastapi import FastAPI, HTTPException, Response
from pydantic import BaseModel

from pipeline_alex.errors import explained_os_errors
from pipeline_alex.review.answering import (
    AlreadyAnswered,
    Asked,
    CannotUndo,
    Reply,
    Session,
    Shown,
    Suggestion,
)
from pipeline_alex.web.guards import Access
from pipeline_alex.web.pictures import picture_response
from pipeline_alex.web.site import Json, new_app

_PICTURE_SIDE = 800


class QuestionsRequest(BaseModel):
    skipped: list[str] = []
    first: str | None = None  # the question on the screen, or the one that an undo has opened


class AnswerRequest(Reply):
    key: str


class UndoRequest(BaseModel):
    answer: str


def review_app(review: Session, access: Access) -> FastAPI:
    app = new_app("pipeline-alex review", "review.html", access)
    offered: dict[str, Shown] = {}  # no other picture is served

    def address(photo: Shown) -> str:
        offered[photo.key] = photo
        return f"pictures/{photo.key}"

    def suggested(one: Suggestion) -> dict[str, Any]:
        return {"label": one.label, "name": one.name, "source": one.photo and address(one.photo)}

    def shown(asked: Asked) -> dict[str, Any]:
        question = asked.question
        return {
            "key": asked.key,
            "text": question.text,
            "note": asked.note,
            "pictures": [
                dict(picture) | {"source": address(photo)}
                for picture, photo in zip(question.pictures, asked.photos, strict=True)
            ],
            "products": list(map(suggested, asked.products)),
            "options": [option.text for option in question.options],
            "confidence": question.confidence,
            "typed": question.typed is not None,
            "is_spot_check": question.is_spot_check,
            "is_yes_or_no": question.is_yes_or_no,
            "has_default": question.has_default,
        }

    @app.post("/questions")
    def questions(wanted: QuestionsRequest) -> Response:
        """The next few that are open, and how many there are."""
        with explained_os_errors():
            left = review.remaining(set(wanted.skipped), wanted.first)
        return Json(
            {
                "total": left.total,
                "open": left.total - left.done,
                "questions": list(map(shown, left.next)),
                "summary": left.summary,
                "colours": list(left.colours),
            }
        )

    @app.post("/answers")
    def answer(given: AnswerRequest) -> Response:
        """Add the answer's rows to the corrections. Returns them, and the id that undoes them."""
        try:
            with explained_os_errors():
                stored = review.answer(**dict(given))
        except AlreadyAnswered as error:
            raise HTTPException(409, str(error)) from None
        return Json({"answer": stored.id, "rows": stored.rows})

    @app.post("/undo")
    def undo(undone: UndoRequest) -> Response:
        """Take an answer's rows out again. Returns the key of its question."""
        try:
            with explained_os_errors():
                return Json({"key": review.undo(undone.answer)})
        except CannotUndo as error:
            raise HTTPException(409, str(error)) from None

    @app.get("/names")
    def names(key: str, text: str = "") -> Response:
        """The labels or products that go with what has been typed for a question."""
        return Json(list(map(suggested, review.suggestions(key, text))))

    @app.get("/pictures/{key}", response_class=Response)
    def picture(key: str) -> Response:
        """A picture, by the address that another route gave."""
        if key not in offered:
            raise HTTPException(404, "there is no such picture.")
        return picture_response(offered[key].root, offered[key].entry, _PICTURE_SIDE)

    return app
