"""Every request to `serve` is logged and counted, and its answer names the release."""

import json
import time
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from urllib.parse import quote

from fastapi import FastAPI, Request
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline_alex.serving.live import Live, Serving
from pipeline_alex.web.metrics import ServerMetrics
from pipeline_alex.web.request_log import RequestLog

RELEASE_HEADER = "X-Release"
_ROUTES = (
    *("/", "/assign", "/docs", "/embed", "/health", "/metrics"),
    *("/page", "/pictures", "/predict", "/search", "/static"),
)


def monitor(app: FastAPI, live: Live, metrics: ServerMetrics, token: str | None) -> None:
    # Outside the guards, to see what they refuse.
    log = RequestLog(token, metrics.lost_lines.inc)
    app.add_middleware(_Recording, live=live, metrics=metrics, log=log)
    # Inside them, so that a stranger learns nothing.
    app.user_middleware.append(Middleware(_Naming))


def serving_of(request: Request) -> Serving:
    """What was served when the request came. Its answer, header and log line all go by this."""
    return request.state.serving


def note_answer(request: Request, **fields: object) -> None:
    """For the request's log line. A `decision` is counted too."""
    request.state.noted.update(fields)


def _route_of(scope: Scope) -> str:
    first_part = "/".join(scope["path"].split("/")[:2])
    return first_part if first_part in _ROUTES else "other"


class _Recording:
    def __init__(self, app: ASGIApp, live: Live, metrics: ServerMetrics, log: RequestLog) -> None:
        self.app, self.live, self.metrics, self.log = app, live, metrics, log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, started = Request(scope), time.perf_counter()
        request.state.serving, request.state.noted = self.live.now, {}
        status = 500  # unless an answer is sent

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            elif status >= 400:
                with suppress(ValueError, KeyError):
                    note_answer(request, error=json.loads(message["body"])["detail"])
            await send(message)

        brings_work = request.method == "POST"
        try:
            with self.metrics.in_progress.track_inprogress() if brings_work else nullcontext():
                await self.app(scope, receive, sending)
        except Exception as error:
            note_answer(request, error=type(error).__name__)  # its traceback goes to stderr
            raise
        finally:
            self._record(request, status, time.perf_counter() - started)

    def _record(self, request: Request, status: int, seconds: float) -> None:
        route, noted = _route_of(request.scope), request.state.noted
        self.metrics.requests.labels(route, status).inc()
        self.metrics.request_seconds.labels(route).observe(seconds)
        if decision := noted.get("decision"):
            self.metrics.decisions.labels(route, decision).inc()
        line = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "client": request.client.host if request.client else None,
            "method": request.method,
            "path": request.scope["path"],  # without the query string, which may hold the token
            "status": status,
            "seconds": round(seconds, 4),
            "release": serving_of(request).model.name,
        }
        self.log.add(line | noted)


class _Naming:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            # The sign-in page's stylesheet needs no token.
            if message["type"] == "http.response.start" and _route_of(scope) != "/static":
                name = serving_of(Request(scope)).model.name
                MutableHeaders(scope=message)[RELEASE_HEADER] = quote(name)
            await send(message)

        await self.app(scope, receive, sending)
