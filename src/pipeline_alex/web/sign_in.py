"""The token. A program sends it each time, and a browser trades it for a cookie."""

import asyncio
import hashlib
import secrets
from contextlib import suppress
from pathlib import Path
from string import Template
from urllib.parse import parse_qs

from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

_PAGE = Template((Path(__file__).parent / "sign_in.html").read_text(encoding="utf-8"))
_STYLESHEET = "/static/base.css"  # of that page, and so open to all
_COOKIE_SECONDS = 365 * 24 * 3600
_MAX_FORM_BYTES, _FORM_SECONDS = 4096, 10
_FOR_PROGRAMS = "this server needs its token. Send `Authorization: Bearer TOKEN`, or sign in at /."


async def sign_in(request: Request, token: str) -> Response | None:
    """None lets the request through."""
    # Servers on one host share their cookies, whatever their ports.
    cookie = f"pipeline-alex-{hashlib.sha256(token.encode()).hexdigest()[:8]}"
    typed = await _typed_token(request)
    if _is_same(typed, token):
        response = RedirectResponse(_root_from(request), 303)
        is_tls = request.headers.get("origin", request.scope["scheme"]).startswith("https")
        response.set_cookie(
            cookie, token, _COOKIE_SECONDS, secure=is_tls, httponly=True, samesite="lax"
        )
        return response
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    offered = bearer if scheme.lower() == "bearer" else request.cookies.get(cookie, "")
    is_allowed = _is_same(offered, token) or request.scope["path"] == _STYLESHEET
    if is_allowed and not _is_form(request):
        return None
    challenge = {"WWW-Authenticate": "Bearer"}
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": _FOR_PROGRAMS}, 401, challenge)
    problem = "That is not this server's token. Try again." if typed else ""
    return HTMLResponse(_PAGE.substitute(root=_root_from(request), problem=problem), 401, challenge)


async def _typed_token(request: Request) -> str:
    """From a link, or from the page's form, which keeps it out of a proxy's log."""
    if request.method == "GET":
        return request.query_params.get("token", "")
    body = b""
    if _is_form(request):
        with suppress(TimeoutError, ClientDisconnect):
            async with asyncio.timeout(_FORM_SECONDS):
                async for chunk in request.stream():
                    if len(body := body + chunk) > _MAX_FORM_BYTES:
                        break
    return parse_qs(body[:_MAX_FORM_BYTES].decode("latin-1")).get("token", [""])[0].strip()


def _is_form(request: Request) -> bool:
    return (request.method, request.scope["path"]) == ("POST", "/")


def _is_same(offered: str, token: str) -> bool:
    return secrets.compare_digest(offered.encode(), token.encode())


def _root_from(request: Request) -> str:
    """Relative, since a proxy may put the server under a path."""
    return "../" * (request.scope["path"].count("/") - 1) or "./"
