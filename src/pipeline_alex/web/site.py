"""An app with its guards, its static files and its errors, and the server that runs it."""

import json
import signal
import socket
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.opening import BadImage
from pipeline_alex.web.guards import UPLOAD_SECONDS, Access, Guards

_STATIC = Path(__file__).parent / "static"
_BACKLOG = 1024


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, since a file's name need not be valid Unicode."""
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


def new_app(title: str, page: str, access: Access) -> FastAPI:
    """`page` is the file in static/ to show at `/`. A route's `PipelineError` is the client's."""
    app = FastAPIOffline(
        title=title,
        version=version("pipeline-alex"),
        redoc_url=None,
        default_response_class=Json,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.add_middleware(Guards, access=access)
    app.add_exception_handler(PipelineError, _explained)
    app.add_exception_handler(BadImage, _explained)
    app.add_exception_handler(RequestValidationError, _explained)
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.get("/", include_in_schema=False)(lambda: FileResponse(_STATIC / page))
    return app


async def _explained(request: Request, error: Exception) -> Response:
    if isinstance(error, BadImage):
        status = 413 if error.status == "too_large" else 400
        return Json({"detail": f"the image cannot be used: {error.reason}."}, status)
    if not isinstance(error, RequestValidationError):
        return Json({"detail": str(error)}, 400)
    problems = (f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    return Json({"detail": f"{'; '.join(problems)}. /docs shows what to send."}, 422)


def listen(access: Access, port: int) -> socket.socket:
    """Port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
    try:
        listener = socket.create_server((access.host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise PipelineError(
            f"cannot listen on {access.host}, port {port} ({error.strerror}). "
            "Choose another with --port or --host."
        ) from error
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_for(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,  # it would hold the token
        ws="none",
        server_header=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=UPLOAD_SECONDS,
    )
    return uvicorn.Server(config)


def run(app: FastAPI, access: Access, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C, after which the requests in hand are finished."""
    server, (address, port, *_) = server_for(app), listener.getsockname()
    name = socket.gethostname() if address in ("0.0.0.0", "::") else address
    link = f"http://{f'[{name}]' if ':' in name else name}:{port}/"
    for stop in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises it again once it has finished
        signal.signal(stop, server.handle_exit)
    log.info(f"open {link} (Ctrl-C stops)")
    server.run([listener])
