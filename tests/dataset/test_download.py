import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import build, manifest, new_project, photo

from pipeline_alex.dataset import download


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Gives /LABEL-NUMBER.png, and goes wrong in the way that another path names."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(download, "MAX_BYTES", 1 << 20)
    asked, ended = Counter(), threading.Event()
    image = photo(tmp_path / "one.png").read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked[name := self.path[1:].partition("?")[0]] += 1
            fails = name == "down" or (name == "flaky" and asked[name] < 3)
            body = {"page": b"<html>Sign in</html>", "huge": image + bytes(2 << 20)}.get(
                name, image
            )
            if name.endswith(".png"):
                body = photo(tmp_path / name, *map(int, name[:-4].split("-"))).read_bytes()
            if name == "slow":
                ended.wait()
            with suppress(OSError):
                self.send_response(503 if fails else {"gone": 404, "private": 403}.get(name, 200))
                if name != "huge":
                    self.send_header("Content-Length", str(len(body) + (name == "cut")))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{running.server_port}", asked
        ended.set()
        running.shutdown()


@pytest.mark.parametrize(
    ("name", "tries", "reason"),
    [
        ("flaky", 3, None),
        ("down", 3, "HTTP 503"),
        ("gone", 1, "no such file"),
        ("private", 1, "HTTP 403"),
        ("page", 1, "not an image"),
        ("huge", 1, "over the limit"),
        ("cut", 3, "not downloaded"),
        ("slow", 3, "timed out"),
    ],
)
def test_only_a_passing_fault_is_tried_again_and_only_whole_images_are_kept(
    server, monkeypatch, name, tries, reason
):
    address, asked = server
    if name == "slow":
        monkeypatch.setattr(download, "_SECONDS", 0.3)
    failures = download.download([url := f"{address}/{name}"])
    assert asked == {name: tries}
    assert reason in failures[url].reason if reason else not failures
    assert len(list(download.cached_file(url).parent.iterdir())) == (reason is None)


def test_a_host_that_is_down_is_given_up(server):
    address, asked = server
    assert len(download.download([f"{address}/down?{n}" for n in range(200)])) == 200
    assert asked["down"] < 100


def test_photos_are_fetched_once_and_failures_are_rows_of_the_manifest(server, tmp_path):
    address, asked = server
    rows = [f"item{n // 2},{address}/{n // 2}-{n}.png?v=1" for n in range(24)]
    (images := tmp_path / "export").mkdir()
    (images / "t.csv").write_text("\n".join(["item,image", *rows, f"item0,{address}/gone"]))
    root = new_project(tmp_path / "p", images=images, index={"download": True})
    build(root, "pack", pack={"max_bad": 0.1})
    found = manifest(root)
    assert Counter(row["status"] for row in found.values())["used"] == 24
    assert found[f"{address}/gone"]["status"] == "missing"
    assert found[f"{address}/0-1.png?v=1"]["label"] == "item0"
    assert [path.name for path in images.iterdir()] == ["t.csv"]
    download.cached_file(f"{address}/0-1.png?v=1").unlink()
    assert build(root, "pack") == []
    del asked["gone"]
    assert asked - Counter(set(asked)) == {"0-1.png": 1}
