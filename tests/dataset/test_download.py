import shutil
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from support import build, correct, manifest, new_project, photo

from pipeline_alex.dataset import download
from pipeline_alex.dataset.download import Downloads
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.project.init import create_project
from pipeline_alex.versioning import git
from pipeline_alex.workspace import Project


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Gives /LABEL-NUMBER.png, and goes wrong in the way that another path names."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(download, "_BACKOFF", 0)
    monkeypatch.setattr(download, "MAX_BYTES", 1 << 20)
    state = SimpleNamespace(asked=Counter(), sent=Counter(), paths=[], versions=Counter(), busy=0)
    ended, image = threading.Event(), photo(tmp_path / "one.jpg", size=(200, 200)).read_bytes()
    bodies = {"page": b"<html>Sign in</html>", "huge": image + bytes(2 << 20), "half": image[:-900]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked[name := self.path[1:].partition("?")[0]] += 1
            state.paths.append(self.path)
            body, version = bodies.get(name, image), state.versions[name]
            status = {"gone": 404, "private": 403, "down": 500, "busy": 503}.get(name, 200)
            if name == "flaky" and state.asked[name] < 3:
                status = 502
            if time.monotonic() < state.busy:
                status = 429
            elif self.headers["If-None-Match"] == f'"{version}"':
                status, body = 304, b""
            elif name.endswith(".png"):
                label, number = map(int, name[:-4].split("-"))
                body = photo(tmp_path / name, label, number + 100 * version).read_bytes()
                state.sent[name] += 1
            if name == "slow":
                ended.wait()
            with suppress(OSError):
                self.send_response(status)
                self.send_header(
                    *(("Retry-After", 1) if status == 429 else ("ETag", f'"{version}"'))
                )
                if name not in ("huge", "half"):
                    self.send_header("Content-Length", str(len(body) + (name == "cut")))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 32
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        state.address = f"http://127.0.0.1:{running.server_port}"
        yield state
        ended.set()
        running.shutdown()


@pytest.fixture
def export(server, tmp_path):
    rows = [f"item{n // 2},{server.address}/{n // 2}-{n}.png?v=1" for n in range(24)]
    (images := tmp_path / "export").mkdir()
    (images / "t.csv").write_text("\n".join(["item,image", *rows, f"item0,{server.address}/gone"]))
    return images


@pytest.fixture
def shop(export, tmp_path):
    return new_project(tmp_path / "p", images=export, index={"download": True})


@pytest.mark.parametrize(
    ("name", "tries", "reason"),
    [
        ("flaky", 3, None),
        ("down", 3, "HTTP 500"),
        ("busy", 7, "HTTP 503"),
        ("gone", 1, "no such file"),
        ("private", 1, "HTTP 403"),
        ("page", 1, "not an image"),
        ("huge", 1, "over the limit"),
        ("cut", 3, "not downloaded"),
        ("half", 3, "not downloaded whole"),
        ("slow", 3, "timed out"),
    ],
)
def test_only_a_passing_fault_is_tried_again_and_only_whole_images_are_kept(
    server, monkeypatch, name, tries, reason
):
    if name == "slow":
        monkeypatch.setattr(download, "_SECONDS", 0.3)
    failures = Downloads().fetch([url := f"{server.address}/{name}"])
    assert server.asked == {name: tries}
    assert reason in failures[url].reason if reason else not failures
    assert len(list(Downloads().folder.glob("*/*"))) == (reason is None)


def test_a_host_that_is_down_is_given_up(server):
    assert len(Downloads().fetch([f"{server.address}/down?{n}" for n in range(200)])) == 200
    assert server.asked["down"] < 100


def test_a_spell_of_too_many_requests_is_waited_out(server):
    server.busy = time.monotonic() + 1.5
    assert not Downloads().fetch([f"{server.address}/any?{n}" for n in range(60)])
    assert server.asked["any"] <= 60 + 8 * 3


def test_a_signed_url_is_sent_as_it_is_written(server):
    Downloads().fetch([server.address + (path := "/any?key=a%2Fb%7E%3D&x=+")])
    assert server.paths == [path]


def test_photos_are_fetched_once_and_failures_are_rows_of_the_manifest(server, shop, tmp_path):
    build(shop, "pack")
    found = manifest(shop)
    assert Counter(row["status"] for row in found.values())["used"] == 24
    assert found[f"{server.address}/gone"]["status"] == "missing"
    assert found[f"{server.address}/0-1.png?v=1"]["label"] == "item0"
    assert [path.name for path in (tmp_path / "export").iterdir()] == ["t.csv"]
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    Downloads(shop / "downloaded").file(f"{server.address}/0-1.png?v=1").unlink()
    assert build(shop, "pack") == []
    assert server.sent - Counter(set(server.sent)) == {"0-1.png": 1}


def test_a_new_photo_under_the_same_url_is_packed(server, shop):
    build(shop, "pack")
    server.versions["0-1.png"] += 1
    assert build(shop, "pack") == ["index", "pack"]
    assert server.sent.total() == 25


def test_a_dry_run_fetches_nothing(server, shop):
    assert "index" in make_plan(Project.open(shop), dry=True).due
    assert (server.asked, (shop / "downloaded").exists()) == ({}, False)
    build(shop, "pack")
    server.asked.clear()
    assert "pack" not in make_plan(Project.open(shop), dry=True).due
    assert not server.asked


def test_a_project_takes_over_the_whole_photos_of_the_user_s_cache(server, shop):
    urls = [f"{server.address}/{n // 2}-{n}.png?v=1" for n in range(24)]
    (cache := Downloads()).fetch(urls)
    (cache.folder / "versions.json").unlink()
    cache.file(urls[1]).write_bytes(cache.file(urls[1]).read_bytes()[:200])
    server.asked.clear()
    build(shop, "pack")
    assert set(server.asked) == {"0-1.png", "gone"}
    assert len(list(shop.glob("downloaded/*/*"))) == 24


def test_init_has_dvc_version_the_photos(server, export, tmp_path):
    create_project(root := tmp_path / "new", export, "match", None, ["index.download=true"])
    assert "nfiles: 25" in git(root, "show", "HEAD:downloaded.dvc")
    assert (git(root, "status", "--short"), server.sent.total()) == ("", 24)


def test_an_excluded_photo_stays_excluded_when_its_url_changes(server, export, shop):
    build(shop, "pack")
    correct(shop, f"exclude,{server.address}/0-1.png?v=1,")
    build(shop, "pack")
    (export / "t.csv").write_text((export / "t.csv").read_text().replace("?v=1", "?v=2"))
    build(shop, "pack")
    excluded = [path for path, row in manifest(shop).items() if row["status"] == "excluded"]
    assert excluded == [f"{server.address}/0-1.png?v=2"]
