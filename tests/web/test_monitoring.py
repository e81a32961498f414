import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from subprocess import PIPE, Popen

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from support import model_of, photo

import pipeline_alex
from pipeline_alex.matching.assignment import Assigner
from pipeline_alex.serving.live import Live
from pipeline_alex.web.guards import Access
from pipeline_alex.web.serve import serve_app

TOKEN = "0123456789abcdef"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
FORM = "application/x-www-form-urlencoded"  # as `curl --data-binary` sends a file
STALLED = """
import sys
from pipeline_alex.web.request_log import RequestLog
lost = []
log = RequestLog(None, lambda: lost.append(1))
for number in range(20_000):
    log.add({"number": number, "path": "a" * 100})
print(len(lost), file=sys.stderr)
"""


@pytest.fixture
def live(finished):
    return Live(lambda: pipeline_alex.load(model_of(finished["match"])), finished["match"])


@pytest.fixture
def address(served, live):
    return served(serve_app(live, Access(token=TOKEN)))


@pytest.fixture
def image(tmp_path):
    return photo(tmp_path / "a.png", 3, 77).read_bytes()


def post(address, route, image, **fields):
    return requests.post(f"{address}/{route}", fields, files={"image": image}, headers=BEARER)


def samples(address):
    text = requests.get(f"{address}/metrics", headers=BEARER).text
    return {
        (sample.name.removeprefix("pipeline_alex_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def test_every_request_is_one_line_with_no_image_and_no_token(
    address, live, image, capfd, monkeypatch
):
    answers = [
        post(address, "assign", image),
        post(address, "assign", b"words"),
        requests.post(f"{address}/embed", image, headers=BEARER | {"Content-Type": FORM}),
        requests.get(f"{address}/health?token={TOKEN[:-1]}"),
        requests.get(f"{address}/?token={TOKEN}", allow_redirects=False),
        requests.get(f"{address}/{'a' * 290}{TOKEN}", headers=BEARER),
        requests.get(f'{address}/%0A"%1Bé', headers=BEARER),
        requests.post(f"{address}/assign", headers=BEARER | {"Origin": "http://other.test"}),
    ]
    monkeypatch.setattr(live.now.model, "embed_pixels", lambda images: 1 / 0)
    answers.append(post(address, "embed", image))
    statuses, printed = [200, 400, 422, 401, 303, 404, 404, 403, 500], []
    assert [answer.status_code for answer in answers] == statuses
    eventually(lambda: printed.extend(capfd.readouterr().out.splitlines()) or len(printed) >= 9)
    lines = list(map(json.loads, printed))
    assert [line["status"] for line in lines] == statuses
    for name in ("release", "label", "confidence", "decision"):
        assert lines[0][name] == answers[0].json()[name]
    assert lines[1]["error"] == answers[1].json()["detail"]
    assert (lines[6]["path"], lines[8]["error"]) == ('/\n"\x1bé', "ZeroDivisionError")
    assert not any(secret in "".join(printed) for secret in (TOKEN[:8], "PNG", "\x1b"))


def test_answers_name_the_release_to_those_with_the_token(address, image):
    health = requests.get(f"{address}/health", headers=BEARER).json()
    assert health["model"]["id"].startswith(name := health["release"])
    for route in ("embed", "search", "assign"):
        answer = post(address, route, image)
        assert answer.json()["release"] == answer.headers["X-Release"] == name != ""
    assert post(address, "assign", b"words").headers["X-Release"] == name
    assert samples(address)["release_info", name] == 1
    for route in ("health", "metrics", "static/base.css"):
        answer = requests.get(f"{address}/{route}")
        assert name not in f"{answer.headers}{answer.text}"


def test_metrics_count_requests_and_decisions_under_few_labels(address, image, monkeypatch):
    deciding = cycle(["known", "new", "known"])
    monkeypatch.setattr(Assigner, "decisions", lambda *_: [next(deciding)])
    for _ in range(3):
        post(address, "assign", image)
    post(address, "assign", b"words")
    for number in range(3):
        requests.get(f"{address}/{number}", headers=BEARER)
        requests.get(f"{address}/pictures/{number}", headers=BEARER)
    routes = requests.get(f"{address}/openapi.json", headers=BEARER).json()["paths"]
    found = samples(address)
    for decision, count in {"known": 2, "unsure": 0, "new": 1}.items():
        assert found["decisions_total", decision, "/assign"] == count
    counted = {key[1:]: count for key, count in found.items() if key[0] == "requests_total"}
    assert counted.items() >= {("/assign", "200"): 3, ("/assign", "400"): 1}.items()
    assert counted["/pictures", "404"] == 3
    assert {route for route, _ in counted} == {"/assign", "/pictures", "other"}
    assert (found["request_seconds_count", "/assign"], found["catalogue_images",]) == (4, 72)
    for route in routes:
        requests.get(address + route)
    assert ("requests_total", "other", "401") not in samples(address)


def test_metrics_show_the_queue_while_the_model_is_busy(address, live, image, monkeypatch):
    entered, released, embed = threading.Event(), threading.Event(), live.now.model.embed_pixels

    def held(images):
        entered.set()
        released.wait(30)
        return embed(images)

    monkeypatch.setattr(live.now.model, "embed_pixels", held)
    with ThreadPoolExecutor() as pool:
        pool.submit(post, address, "embed", image)
        assert entered.wait(30)
        for _ in range(2):
            pool.submit(post, address, "embed", image)
        eventually(lambda: samples(address)["queue_length",] == 2)
        in_progress = samples(address)["requests_in_progress",]
        released.set()
    found = samples(address)
    assert (in_progress, found["requests_in_progress",], found["queue_length",]) == (3, 0, 0)
    assert found["queue_wait_seconds_count",] == 3


@pytest.mark.slow
def test_a_log_that_nobody_reads_holds_up_neither_answers_nor_the_exit():
    with Popen([sys.executable, "-c", STALLED], stdout=PIPE, stderr=PIPE) as process:
        assert process.wait(60) == 0
        assert 0 < int(process.stderr.read()) < 10_000
