"""Fetching the images that a table gives as URLs, once, into a cache that all projects share."""

import time
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import xxhash
from fsspec import filesystem
from fsspec.callbacks import Callback

from pipeline_alex.console import Progress
from pipeline_alex.files import cache_folder, replacing
from pipeline_alex.images.formats import HEAD, image_format

MAX_BYTES = 100 << 20
_SECONDS = 60.0  # for one file
_PAUSES = (0.0, 0.5, 2.0)  # before each try
_THREADS = 8
_HOST_IS_DOWN = 16  # files in a row that it failed to give


class Failure(NamedTuple):
    status: str
    reason: str
    may_pass: bool = False


class _TooLarge(Exception):
    pass


class _Limit(Callback):  # type: ignore[misc]
    def call(self, *_: object, **__: object) -> None:
        if max(self.size or 0, self.value) > MAX_BYTES:
            raise _TooLarge


def cached_file(url: str) -> Path:
    name = xxhash.xxh3_128_hexdigest(url.encode(errors="replace"))
    return cache_folder().absolute() / "downloads" / name[:2] / name


def download(urls: Collection[str]) -> dict[str, Failure]:
    """Fetch what the cache lacks. Returns the failures."""
    due = [url for url in urls if not cached_file(url).is_file()]
    failed_in_a_row: Counter[str] = Counter()

    def fetch(url: str) -> Failure | None:
        host = url.split("/")[2]
        if failed_in_a_row[host] >= _HOST_IS_DOWN:
            return Failure("missing", f"not downloaded: {host} keeps failing", may_pass=True)
        for pause in _PAUSES:
            time.sleep(pause)
            if not (failure := _fetch_once(url)) or not failure.may_pass:
                failed_in_a_row[host] = 0
                return failure
        failed_in_a_row[host] += 1
        return failure

    failures = {}
    with Progress("download", len(due)) as progress, ThreadPoolExecutor(_THREADS) as pool:
        for url, failure in zip(due, pool.map(fetch, due), strict=True):
            progress.advance(1)
            if failure:
                failures[url] = failure
    return failures


def _fetch_once(url: str) -> Failure | None:
    try:
        with replacing(cached_file(url)) as partial:
            scheme = urlsplit(url).scheme
            # trust_env: use the proxy that the environment names.
            options = {"client_kwargs": {"trust_env": True}} if scheme.startswith("http") else {}
            store = filesystem(scheme, **options)
            store.get_file(url, str(partial), callback=_Limit(), timeout=_SECONDS)
            with partial.open("rb") as file:  # a login page must not be kept for good
                if not image_format(file.read(HEAD), partial.stat().st_size):
                    raise ValueError("the answer is not an image")
    except _TooLarge:
        return Failure("too_large", f"not downloaded: over the limit of {MAX_BYTES >> 20} MB")
    except FileNotFoundError:
        return Failure("missing", "not downloaded: the server has no such file")
    except Exception as error:  # each store has its own kinds
        code = getattr(error, "status", 0) or 0
        lasts = isinstance(error, ValueError | ImportError) or (
            400 <= code < 500 and code not in (408, 429)
        )
        cause = f"HTTP {code}" if code else str(error) or "timed out"
        return Failure("missing", f"not downloaded: {cause}", may_pass=not lasts)
    return None
