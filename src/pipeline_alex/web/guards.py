"""Who may ask, and how much. Every request passes here before any route sees it."""

import asyncio
import ipaddress
import re
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline_alex.errors import PipelineError
from pipeline_alex.web.sign_in import sign_in

TOKEN_VARIABLE = "PIPELINE_ALEX_TOKEN"
MAX_UPLOAD_BYTES = 40_000_000
MAX_IN_HAND = 64  # requests that bring work, from their first byte to their answer
UPLOAD_SECONDS = 120
_TOKEN = re.compile(r"[\w.~-]{16,}", re.ASCII)  # as it is, in a link, a header and a cookie
_TOO_LARGE = f"the upload is over the limit of {MAX_UPLOAD_BYTES // 10**6} MB. Reduce the image."
_OTHER_SITE = (
    "the Origin is another site. Call from a program, or this server's own page. "
    "Behind a proxy, give the proxy's name with --name."
)
_POLICY = (
    "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'"
)
_INLINE = "; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"
_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"  # the address to listen on
    token: str | None = None
    names: tuple[str, ...] = ()  # further names that clients may know the server by

    def __post_init__(self) -> None:
        for name in self.names:
            if not _split(name)[0]:
                raise PipelineError(
                    f"--name {name} is not a host name. Give one such as shop.example.com."
                )
        if not self.token and (self.names or not _is_loopback(self.host)):
            flag = f"--name {self.names[0]}" if self.names else f"--host {self.host}"
            raise PipelineError(
                f"{flag} lets other machines in, so it needs a token. Set {TOKEN_VARIABLE} to a "
                "secret, such as the output of `openssl rand -hex 16`."
            )
        if self.token and not _TOKEN.fullmatch(self.token):
            raise PipelineError(
                f"the token ({TOKEN_VARIABLE} or --token) must be 16 or more letters, digits or "
                "any of . _ ~ -. `openssl rand -hex 16` makes one."
            )

    def knows(self, name: str) -> bool:
        """Another site can point its own name at this machine, but cannot be an address."""
        if _is_loopback(name) or name in (known for known, _ in map(_split, self.names)):
            return True
        if _is_loopback(self.host):
            return False
        machine = socket.gethostname().lower()
        return bool(_address(name)) or name in (self.host.lower(), machine, f"{machine}.local")

    def is_own_page(self, origin: str, host: str, fetch_site: str | None) -> bool:
        """By the headers Origin, Host and Sec-Fetch-Site, none of which a page can set.

        A proxy may replace the Host, or drop its port. Then the page must have a name of ours.
        """
        if origin in (f"http://{host}", f"https://{host}"):
            return True
        if not origin.startswith(("http://", "https://")):
            return False
        (name, port), (host_name, host_port) = _split(origin), _split(host)
        if fetch_site:  # browsers send it only over TLS, or to loopback
            return fetch_site == "same-origin" and self.knows(name)
        if name == host_name and host_port:  # no proxy hides the port, so it is another
            return False
        port = port or (443 if origin.startswith("https") else 80)
        return any(_split(given) in ((name, None), (name, port)) for given in self.names)


class Guards:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access, self.in_hand = app, access, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, send = Request(scope, receive), _with_headers(send, scope["path"])
        weight = int(request.method not in ("GET", "HEAD"))
        if refusal := self._stranger(request):
            return await refusal(scope, receive, send)
        if self.access.token and (response := await sign_in(request, self.access.token)):
            return await response(scope, receive, send)
        if weight and (refusal := self._too_much(request)):
            return await refusal(scope, receive, send)
        self.in_hand += weight
        try:
            return await self.app(scope, _bounded(receive) if weight else receive, send)
        finally:
            self.in_hand -= weight

    def _stranger(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if "/" in host or not self.access.knows(_split(host)[0]):
            return _refusal(400, "the Host is not a name of this server. Allow it with --name.")
        fetch_site = request.headers.get("sec-fetch-site")
        if origin is not None and not self.access.is_own_page(origin.lower(), host, fetch_site):
            return _refusal(403, _OTHER_SITE)
        return None

    def _too_much(self, request: Request) -> Response | None:
        if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
            return _refusal(413, _TOO_LARGE)
        if self.in_hand >= MAX_IN_HAND:
            return _refusal(503, "the server is busy. Try again in a moment.", Retry_After="1")
        return None


def _refusal(status: int, detail: str, **headers: str) -> Response:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return JSONResponse({"detail": detail}, status, named)


def _bounded(receive: Receive) -> Receive:
    """A body need not state its length, and a stalled one must not keep its place for ever."""
    size, deadline = 0, asyncio.get_running_loop().time() + UPLOAD_SECONDS

    async def bounded() -> Message:
        nonlocal size
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, "the upload took too long. Send it again.") from None
        size += len(message.get("body", b""))
        if size > MAX_UPLOAD_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return bounded


def _with_headers(send: Send, path: str) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers.update(_HEADERS)
            # Swagger UI starts from a script in its page, which holds no text of the user's.
            headers["Content-Security-Policy"] = _POLICY + (_INLINE if path == "/docs" else "")
            headers.setdefault("Cache-Control", "no-cache")
        await send(message)

    return sending


def _split(place: str) -> tuple[str, int | None]:
    """The name and the port in `[scheme://]name[:port]`. The name is empty if it is no such."""
    try:
        parts = urlsplit(place if "://" in place else f"//{place}")
        return ("" if "@" in place else parts.hostname or ""), parts.port
    except ValueError:
        return "", None


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name.lower() == "localhost"
