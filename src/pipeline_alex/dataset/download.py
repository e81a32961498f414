"""The photos that a table gives as URLs: fetched once, and again when their server has new ones."""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple

import requests
import xxhash
from fsspec import filesystem
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from pipeline_alex.console import Progress, log
from pipeline_alex.files import cache_folder, check_format, read_json, replacing, write_json
from pipeline_alex.images.decode import Framing, load_pixels
from pipeline_alex.images.formats import HEAD, image_format
from pipeline_alex.images.opening import BadImage
from pipeline_alex.text import counted

MAX_BYTES = 100 << 20
_SECONDS = 60.0  # for one file
_PAUSES = (0.0, 0.5, 2.0)  # before each try
_BACKOFF = 0.5  # a busy server is asked again after 0, 1, 2, 4, 8 and 16 seconds
_LONGEST_WAIT = 300.0
_THREADS = 8
_HOST_IS_DOWN = 16  # files in a row that it failed to give
_DAY = 86_400.0
_VERSIONS, _FORMAT = "versions.json", 1
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_THUMBNAIL = Framing((8, 8), "stretch", (0, 0, 0))


class DownloadFailure(NamedTuple):
    status: str
    reason: str
    is_transient: bool = False


class _TooLarge(Exception):
    pass


class _CappedRetry(Retry):
    def get_retry_after(self, response: Any) -> float:
        """A server may ask for a second each time, and stay busy for many."""
        asked = super().get_retry_after(response) or 0
        return min(max(asked, self.get_backoff_time()), _LONGEST_WAIT)


class Downloads:
    """`folder` is a project's. Without one, it is the user's cache, which projects draw on."""

    def __init__(self, folder: Path | None = None, scratch: Path | None = None) -> None:
        self._shared = cache_folder().absolute() / "downloads"
        self.folder = Path(os.path.realpath(folder or self._shared))
        self._versions = _read_versions(self.folder)  # by file, its ETag and Last-Modified
        self._fresh_path = scratch and scratch / "downloads.json"
        self._fresh_until: dict[str, float] = {}  # by file, when to revalidate it
        if self._fresh_path:
            self._fresh_until = read_json(self._fresh_path) or {}
        self._asked: set[str] = set()  # in this run

    def file(self, url: str) -> Path:
        return self.folder / _name(url)

    def fetch(self, urls: Collection[str]) -> dict[str, DownloadFailure]:
        """Get those that are not here. Returns the failures."""
        lacking = [url for url in urls if not self.file(url).is_file()]
        self._take_over(lacking)
        due = [url for url in lacking if not self.file(url).is_file()]
        return self._request(due, "download", _PAUSES)

    def revalidate(self, urls: Collection[str]) -> None:
        """Replace those that have changed. A photo stays as it is if its server fails."""
        due = [
            url
            for url in urls
            if _is_http(url)
            and url not in self._asked
            and self._versions.get(_name(url)) != {}  # its server tells no versions apart
            and self._fresh_until.get(_name(url), 0) <= time.time()
            and self.file(url).is_file()
        ]
        if failures := self._request(due, "check downloads", _PAUSES[:1]):
            log.info(f"{counted(len(failures), 'downloaded photo')} could not be checked online.")

    def _take_over(self, urls: list[str]) -> None:
        found = [name for name in map(_name, urls) if (self._shared / name).is_file()]
        versions = _read_versions(self._shared) if found else {}
        for name in found:
            with suppress(BadImage, OSError), replacing(self.folder / name) as partial:
                shutil.copyfile(self._shared / name, partial)
                load_pixels(partial, _THUMBNAIL)
                self._fresh_until[name] = time.time() + _DAY
                if name in versions:
                    self._versions[name], self._fresh_until[name] = versions[name], 0
        if found:
            self._save()

    def _request(
        self, urls: list[str], title: str, pauses: Collection[float]
    ) -> dict[str, DownloadFailure]:
        if not urls:
            return {}
        self._asked.update(urls)
        failed_in_a_row: Counter[str] = Counter()

        def one(url: str) -> DownloadFailure | None:
            host = url.split("/")[2]
            if failed_in_a_row[host] >= _HOST_IS_DOWN:
                return DownloadFailure(
                    "missing", f"not downloaded: {host} keeps failing", is_transient=True
                )
            for pause in pauses:
                time.sleep(pause)
                try:
                    self._get(url, session)
                except Exception as error:  # each store has its own kinds
                    failure = _failure(error)
                    if not failure.is_transient or _status(error) in (429, 503):
                        break  # those two have had their retries
                else:
                    failed_in_a_row[host] = 0
                    return None
            failed_in_a_row[host] = failed_in_a_row[host] + 1 if failure.is_transient else 0
            return failure

        failures, pool = {}, ThreadPoolExecutor(_THREADS)
        with _session() as session, Progress(title, len(urls)) as progress:
            try:
                for url, failure in zip(urls, pool.map(one, urls), strict=True):
                    progress.advance(1)
                    if failure:
                        failures[url] = failure
            finally:
                pool.shutdown(cancel_futures=True)
                self._save()
        return failures

    def _get(self, url: str, session: requests.Session) -> None:
        name, path = _name(url), self.file(url)
        if not _is_http(url):
            with filesystem(url.partition("://")[0].lower()).open(url) as source:
                _keep(path, iter(lambda: source.read(1 << 16), b""))
            return
        known = self._versions.get(name, {}) if path.is_file() else {}
        conditions = {_VALIDATORS[header]: value for header, value in known.items()}
        request = session.prepare_request(requests.Request("GET", url, conditions))
        if url.isascii():
            request.url = url  # a signature covers the URL as it is written
        options = session.merge_environment_settings(url, {}, True, None, None)
        with session.send(request, timeout=_SECONDS, **options) as response:
            response.raise_for_status()
            headers = response.headers
            if response.status_code != 304:
                _keep(path, response.iter_content(1 << 16))
                self._versions[name] = {h: headers[h] for h in _VALIDATORS if h in headers}
        modified = self._versions.get(name, {}).get("Last-Modified", "")
        lifetime = _lifetime(headers.get("Cache-Control", ""), modified)
        self._fresh_until[name] = time.time() + lifetime

    def _save(self) -> None:
        with suppress(OSError):  # a server may not be allowed to write to its project
            if self._versions != _read_versions(self.folder):
                stored = {"format": _FORMAT, "versions": dict(sorted(self._versions.items()))}
                write_json(self.folder / _VERSIONS, stored)
            if self._fresh_path:
                write_json(self._fresh_path, self._fresh_until)


def _name(url: str) -> str:
    name = xxhash.xxh3_128_hexdigest(url.encode(errors="replace"))
    return f"{name[:2]}/{name}"


def _is_http(url: str) -> bool:
    return url.lower().startswith("http")


def _read_versions(folder: Path) -> dict[str, dict[str, str]]:
    if (stored := read_json(folder / _VERSIONS)) is None:
        return {}
    check_format(folder / _VERSIONS, stored.get("format"), _FORMAT)
    return dict(stored["versions"])


def _session() -> requests.Session:
    retry = _CappedRetry(
        total=None,
        connect=0,
        read=0,
        other=0,
        status=6,
        status_forcelist=(429, 503),
        backoff_factor=_BACKOFF,
        raise_on_status=False,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=_THREADS))
    return session


def _keep(path: Path, chunks: Iterable[bytes]) -> None:
    """Only an image that decodes to its end is kept, so no login page and no body cut short."""
    deadline = time.monotonic() + _SECONDS
    with replacing(path) as partial:
        with partial.open("wb") as file:
            for chunk in chunks:
                file.write(chunk)
                if file.tell() > MAX_BYTES:
                    raise _TooLarge
                if time.monotonic() > deadline:
                    raise TimeoutError
        with partial.open("rb") as file:
            if not image_format(file.read(HEAD), partial.stat().st_size):
                raise ValueError("the answer is not an image")
        load_pixels(partial, _THUMBNAIL)


def _lifetime(cache_control: str, last_modified: str) -> float:
    """How long a browser would trust its copy (RFC 9111), but a day at most."""
    if re.search("no-cache|no-store", cache_control):
        return 0
    if found := re.search(r"max-age=(\d{1,12})", cache_control):
        return min(_DAY, int(found[1]))
    with suppress(ValueError):
        return min(_DAY, (time.time() - parsedate_to_datetime(last_modified).timestamp()) // 10)
    return 0


def _status(error: Exception) -> int:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code
    return 0


def _failure(error: Exception) -> DownloadFailure:
    code = _status(error)
    if isinstance(error, _TooLarge):
        return DownloadFailure(
            "too_large", f"not downloaded: over the limit of {MAX_BYTES >> 20} MB"
        )
    if isinstance(error, FileNotFoundError) or code == 404:
        return DownloadFailure("missing", "not downloaded: the server has no such file")
    if isinstance(error, BadImage):
        return DownloadFailure(
            "missing", f"not downloaded whole: {error.reason}", is_transient=True
        )
    is_permanent = isinstance(error, ValueError | ImportError) or (
        400 <= code < 500 and code not in (408, 429)
    )
    cause = f"HTTP {code}" if code else str(error) or "timed out"
    return DownloadFailure("missing", f"not downloaded: {cause}", is_transient=not is_permanent)
