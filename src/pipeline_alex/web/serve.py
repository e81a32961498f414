"""The routes of `serve`."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from fastapi import Depends, FastAPI, File, Form, HTTPException, Request, Response, UploadFile
from fastapi.responses import PlainTextResponse
from numpy.typing import NDArray

from pipeline_alex.errors import PipelineError
from pipeline_alex.images.box import Box
from pipeline_alex.images.sources import pixels_of
from pipeline_alex.machine import usable_cores
from pipeline_alex.matching.assignment import PRECISION
from pipeline_alex.matching.reframing import Queries
from pipeline_alex.serving.catalogue_index import CatalogueIndex, check_can_assign
from pipeline_alex.serving.filters import filters
from pipeline_alex.serving.live import Live, Serving
from pipeline_alex.serving.model import RunModel
from pipeline_alex.serving.queries import queries_of
from pipeline_alex.serving.release import PICTURE_SIDE
from pipeline_alex.web import replies
from pipeline_alex.web.batching import Batcher
from pipeline_alex.web.guards import Access
from pipeline_alex.web.metrics import CONTENT_TYPE, ServerMetrics
from pipeline_alex.web.monitoring import monitor, note_answer, serving_of
from pipeline_alex.web.pictures import picture_response
from pipeline_alex.web.serve_page import page_routes
from pipeline_alex.web.site import Json, new_app

Upload = Annotated[UploadFile, File(description="The photo.")]
Part = Annotated[str, Form(description="x,y,width,height, in pixels of the upright photo.")]
Top = Annotated[int, Form(ge=1, le=1000, description="How many answers, at most.")]
Precision = Annotated[float, Form(description="How often `known` is to be right.")]
Filters = Annotated[
    list[str] | None,
    # With no example, /docs fills in the filter "string".
    Form(description="COLUMN=VALUE, any number of times.", examples=[[]]),
]


def serve_app(live: Live, access: Access) -> FastAPI:
    """Routes answer with `Json` themselves. Their models in `replies` describe it for /docs."""
    app, metrics = new_app("pipeline-alex", "serve.html", access), ServerMetrics()
    batcher = Batcher(metrics.queue_seconds.observe)
    metrics.queue_length.set_function(batcher.queue_length)
    monitor(app, live, metrics, access.token)
    app.router.dependencies.append(Depends(_refuse_unread_fields))
    workers = ThreadPoolExecutor(usable_cores(), "requests")  # which bounds what is decoded at once

    async def in_a_worker(function: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.wrap_future(workers.submit(function, *arguments))

    async def through(now: Serving, forward: RunModel, image: UploadFile, box: str) -> NDArray[Any]:
        """One row of outputs."""
        part = Box.of(box) if box else None
        pixels = await in_a_worker(pixels_of, image.file, now.model.framing, part)
        return np.array([await batcher.through(forward, pixels, now.model.batch_size)])

    async def as_query(now: Serving, image: UploadFile, box: str) -> Queries:
        records = await through(now, now.model.describe_pixels, image, box)
        return queries_of(now.model, records, [image.file], Box.of(box) if box else None)

    @app.get("/health", response_model=replies.Health)
    async def health(request: Request) -> Response:
        """Which model answers, the catalogue's size, and any new file that could not be used."""
        return Json(asdict(replies.Health.of(live, serving_of(request))))

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus_metrics(request: Request) -> Response:
        """Requests, waits, the queue and decisions, in Prometheus's text format."""
        text = metrics.text(replies.Health.of(live, serving_of(request)))
        return Response(text, media_type=CONTENT_TYPE)

    @app.post("/embed", response_model=replies.Embedded)
    async def embed(request: Request, image: Upload, box: Part = "") -> Response:
        """A vector of length 1, to compare by cosine."""
        now = serving_of(request)
        [embedding] = await through(now, now.model.embed_pixels, image, box)
        return _reply(request, {"embedding": embedding.tolist()})

    @app.post("/predict", response_model=replies.Predicted | replies.Tagged)
    async def predict(request: Request, image: Upload, box: Part = "", top: Top = 5) -> Response:
        """The likeliest classes. A model that tags also gives all the tags that apply."""
        now = serving_of(request)
        now.model.check_has_classes()
        [best] = now.model.ranked(await through(now, now.model.outputs_of_pixels, image, box), top)
        note_answer(request, label=best.label, confidence=best.confidence)
        return _reply(request, replies.predicted(best))

    @app.post("/search", response_model=replies.SearchReply)
    async def search(
        request: Request,
        image: Upload,
        box: Part = "",
        top: Top = 10,
        where: Filters = None,
        precision: Precision = PRECISION,
    ) -> Response:
        """The catalogue's likeliest items, best first, each once."""
        now = serving_of(request)
        index, wanted = _index(now), filters(list(filter(None, where or ())))
        query = await as_query(now, image, box)
        [answer] = await in_a_worker(index.answers, query, top, wanted, precision)
        note_answer(request, decision=answer.decision)
        for first in answer.matches[:1]:
            note_answer(request, label=first.label, confidence=first.probability)
        return _reply(
            request,
            {
                "decision": answer.decision,
                "probability_new": answer.probability_new,
                "results": [replies.result(match, index) for match in answer.matches],
            },
        )

    @app.post("/assign", response_model=replies.Assigned)
    async def assign(
        request: Request,
        image: Upload,
        box: Part = "",
        top: Top = 3,
        precision: Precision = PRECISION,
    ) -> Response:
        """The likeliest item, the probability that it is right, and known, new or unsure."""
        now = serving_of(request)
        check_can_assign(now.model)
        (index := _index(now)).check_can_assign()
        query = await as_query(now, image, box)
        [answer] = await in_a_worker(index.answers, query, top, None, precision)
        best = answer.assignment()
        note_answer(request, decision=best.decision, label=best.label, confidence=best.confidence)
        return _reply(request, replies.with_runners_up(best) | {"decision": best.decision})

    @app.get("/pictures/{key}", response_class=Response)
    async def picture(key: str) -> Response:
        """A picture of the catalogue, by the address that /search gave."""
        if live.now.catalogue is None:
            raise HTTPException(404, "there is no such picture.")
        index = _index(live.now)
        return await in_a_worker(picture_response, index.root, index.entry_with(key), PICTURE_SIDE)

    app.include_router(page_routes(live, in_a_worker))
    return app


def _reply(request: Request, answer: Mapping[str, object]) -> Response:
    return Json({**answer, "release": serving_of(request).model.name})


async def _refuse_unread_fields(request: Request) -> None:
    """FastAPI drops them, and the answer would look as if they had counted."""
    is_multipart = request.headers.get("content-type", "").lower().startswith("multipart/")
    if request.method != "POST" or not is_multipart:
        return  # no other body holds an image, and its bytes must not be quoted as a field's name
    parameters = inspect.signature(request.scope["endpoint"]).parameters
    known, form = [name for name in parameters if name != "request"], await request.form()
    unread = [name for name in form if name not in known]
    if unread := unread or [name for name in request.query_params if name in known]:
        raise PipelineError(
            f"{request.url.path} would not read {unread[0]!r:.80}. "
            f"It takes these, as form fields: {', '.join(known)}."
        )
    if len(form.getlist("image")) > 1:
        raise PipelineError("a request takes one image. Send each in its own.")


def _index(now: Serving) -> CatalogueIndex:
    if now.catalogue is None:
        raise PipelineError(
            "this server has no catalogue. See /health, or start it with --catalogue."
        )
    return now.catalogue.index
