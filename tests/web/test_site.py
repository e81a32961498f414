import asyncio
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from fastapi import UploadFile
from PIL import Image
from support import photo

from pipeline_alex import PipelineError
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.hashing import hash_file
from pipeline_alex.web import guards
from pipeline_alex.web.batching import Batcher
from pipeline_alex.web.guards import Access
from pipeline_alex.web.pictures import picture_response
from pipeline_alex.web.site import listen, new_app

TOKEN = "0123456789abcdef"


def measuring_app(access=None, during=lambda: None):
    app = new_app("test", "base.css", access or Access())

    @app.post("/size")
    def size(image: UploadFile):
        during()
        if not image.size:
            raise PipelineError("the file is empty")
        return image.size

    return app


def post(address, data=b"abc", **options):
    return requests.post(f"{address}/size", files={"image": data}, **options)


def test_another_sites_name_or_page_is_refused(served):
    address = served(measuring_app())
    assert post(address, headers={"Origin": address}).json() == 3
    assert post(address, headers={"Host": "localhost:1"}).json() == 3
    assert post(address, headers={"Host": "shop.invalid"}).status_code == 400
    for origin in ("http://shop.invalid", "null", "http://127.0.0.1:1"):
        assert post(address, headers={"Origin": origin}).status_code == 403
    assert "default-src 'self'" in requests.get(address).headers["Content-Security-Policy"]
    assert requests.get(f"{address}/static/%2e%2e/site.py").status_code == 404


def test_other_machines_need_the_token(served):
    with pytest.raises(PipelineError, match="needs a token"):
        Access("0.0.0.0")
    with pytest.raises(PipelineError, match="16 or more"):
        Access("0.0.0.0", "short")
    address = served(measuring_app(Access("0.0.0.0", TOKEN)))  # `served` listens on loopback
    assert post(address).status_code == 401
    assert post(address, headers={"Authorization": f"Bearer {TOKEN}0"}).status_code == 401
    assert post(address, headers={"Authorization": f"Bearer {TOKEN}"}).json() == 3
    with requests.Session() as browser:
        assert browser.get(f"{address}/?token={TOKEN}").url == f"{address}/"
        assert browser.post(f"{address}/size", files={"image": b"a"}).json() == 1


@pytest.mark.parametrize(
    ("name", "host", "origin", "fetch_site", "is_allowed"),
    [
        ("shop.test", "127.0.0.1:8000", "https://shop.test", "same-origin", True),
        ("shop.test", "127.0.0.1:8000", "http://shop.test:8080", None, True),
        ("shop.test", "shop.test", "http://shop.test:8080", None, True),
        ("https://Shop.test:443/", "127.0.0.1:8000", "https://shop.test", None, True),
        ("shop.test", "127.0.0.1:8000", "http://localhost:8080", "same-origin", True),
        ("shop.test", "127.0.0.1:8000", "http://localhost:8080", None, False),
        ("shop.test", "127.0.0.1:8000", "https://shop.test:8443", "same-site", False),
        ("shop.test", "shop.test:8000", "http://shop.test:8080", None, False),
        ("shop.test:8080", "127.0.0.1:8000", "http://shop.test:9090", None, False),
        ("shop.test", "127.0.0.1:8000", "http://blog.shop.test", None, False),
        ("shop.test", "127.0.0.1:8000", "https://other.test", "same-origin", False),
        ("shop.test", "127.0.0.1:8000", "null", "same-origin", False),
    ],
)
def test_behind_a_proxy_only_its_own_page_may_ask(name, host, origin, fetch_site, is_allowed):
    access = Access(token=TOKEN, names=(name,))
    assert access.is_own_page(origin, host, fetch_site) == is_allowed


def test_a_browser_is_asked_for_the_token_and_keeps_it_for_any_port(served):
    first, second = (served(measuring_app(Access(token=TOKEN))) for _ in range(2))
    with requests.Session() as browser:
        browser.headers["Accept"] = "text/html"
        asked = browser.get(f"{first}/pictures/a")
        assert (asked.status_code, 'action="../"' in asked.text) == (401, True)
        assert browser.get(f"{first}/static/base.css").ok
        assert browser.get(f"{first}/static/serve.js").status_code == 401
        for wrong in ("<b>", "é", "a" * 5000):
            refused = browser.post(first, {"token": wrong})
            assert (refused.status_code, "Try again" in refused.text) == (401, True)
            assert wrong not in refused.text
        assert browser.post(first, {"token": f" {TOKEN} "}).ok
        [cookie] = browser.cookies
        assert cookie.expires > time.time() + 300 * 24 * 3600
        assert browser.get(second).ok
    over_tls = {"Origin": first.replace("http", "https")}
    signed_in = requests.post(first, {"token": TOKEN}, headers=over_tls, allow_redirects=False)
    assert {"Secure", "HttpOnly"} < set(signed_in.headers["Set-Cookie"].split("; "))


def test_a_bad_request_is_told_its_cause(served, monkeypatch):
    monkeypatch.setattr(guards, "MAX_UPLOAD_BYTES", 1000)
    address = served(measuring_app())
    assert post(address, b"").json() == {"detail": "the file is empty"}
    assert "image: Field required" in requests.post(f"{address}/size").json()["detail"]
    assert post(address, bytes(5_000_000)).status_code == 413
    whole = requests.Request("POST", address, files={"image": bytes(2000)}).prepare()
    kind = {"Content-Type": whole.headers["Content-Type"]}
    assert requests.post(f"{address}/size", iter([whole.body]), headers=kind).status_code == 413


def test_overload_is_refused_at_once_and_passes(served, monkeypatch):
    monkeypatch.setattr(guards, "MAX_IN_HAND", 2)
    entered, released = threading.Semaphore(0), threading.Event()
    address = served(measuring_app(during=lambda: (entered.release(), released.wait(30))))
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(post, address) for _ in range(2)]
        assert all(entered.acquire(timeout=30) for _ in held)
        statuses = post(address).status_code, requests.get(address).status_code
        released.set()
    assert statuses == (503, 200)
    assert [answer.json() for answer in (*(one.result() for one in held), post(address))] == [3] * 3


def test_a_port_in_use_is_explained():
    with listen(Access(), 0) as taken, pytest.raises(PipelineError, match="Choose another"):
        listen(Access(), taken.getsockname()[1])


def test_a_picture_is_served_only_while_it_is_the_indexed_one(served, tmp_path):
    path = photo(tmp_path / "a.png", size=(60, 30))
    entry, app = Entry("a.png", content=hash_file(str(path)).stored()), measuring_app()
    app.get("/picture")(lambda: picture_response(tmp_path, entry, 20))
    address = f"{served(app)}/picture"
    assert Image.open(io.BytesIO(requests.get(address).content)).size == (10, 20)
    photo(path, label=1)
    assert requests.get(address).status_code == 404


def test_what_arrives_together_is_one_batch_and_a_failure_stays_in_its_own():
    batches, batcher = [], Batcher()

    def doubled(values):
        batches.append(values)
        return [2 * value for value in values]

    def failing(values):
        raise PipelineError("no")

    async def ask():
        asked = [batcher.through(failing if n == 1 else doubled, n, 3) for n in range(6)]
        return await asyncio.gather(*asked, return_exceptions=True)

    answers = asyncio.run(ask())
    assert isinstance(answers.pop(1), PipelineError)
    assert answers == [0, 4, 6, 8, 10]
    assert batches == [[0, 2, 3], [4, 5]]
