import io
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import requests
import torch
from PIL import Image
from support import model_of, photo, start, stored

import pipeline_alex
from pipeline_alex.serving.live import Live
from pipeline_alex.web.guards import Access
from pipeline_alex.web.serve import serve_app


@pytest.fixture
def live(project):
    return Live(lambda: pipeline_alex.load(model_of(project)), project)


@pytest.fixture
def address(served, live):
    return served(serve_app(live, Access()))


def post(address, route, image, **fields):
    data = image if isinstance(image, bytes) else image.read_bytes()
    return requests.post(f"{address}/{route}", fields, files={"image": data})


def test_its_answers_equal_the_librarys(address, project, tmp_path):
    catalogue = pipeline_alex.Catalogue(model_of(project), project)
    paths = [photo(tmp_path / f"{item}.png", item, 77) for item in range(16)]
    with ThreadPoolExecutor(16) as pool:
        rows = list(pool.map(lambda path: post(address, "embed", path).json()["embedding"], paths))
    np.testing.assert_allclose(rows, catalogue.model.embed(paths), atol=1e-5)
    where = {"label": ["label3", "label4", "label5"]}
    wanted = catalogue.search(paths[4], 2, where, box=(1, 1, 22, 22))[0]
    fields = {"top": 2, "where": [f"label={name}" for name in where["label"]], "box": "1,1,22,22"}
    results = post(address, "search", paths[4], **fields).json()["results"]
    for result, match in zip(results, wanted, strict=True):
        for shown in (result, *result["colours"]):
            picture = requests.get(f"{address}/{shown.pop('picture')}")
            assert Image.open(io.BytesIO(picture.content)).size == (24, 24)
        assert result == asdict(match) | {"colours": [*map(asdict, match.colours)]}
        assert len(match.colours) == len(list((project / "photos" / match.label).iterdir()))
    [best], answer = catalogue.assign(paths[4]), post(address, "assign", paths[4]).json()
    assert [answer[k] for k in ("label", "confidence", "decision")] == [*asdict(best).values()][:3]
    assert requests.get(f"{address}/health").json()["catalogue"]["images"] == 72
    assert "/assign" in requests.get(f"{address}/openapi.json").json()["paths"]


def test_a_classifier_predicts_with_no_catalogue(served, finished, tmp_path):
    model, path = (
        pipeline_alex.load(model_of(finished["classify"])),
        photo(tmp_path / "a.png", 2, 77),
    )
    address, [best] = served(serve_app(Live(lambda: model, None), Access())), model.predict(path)
    answer = post(address, "predict", path).json()
    assert (answer["label"], answer["confidence"]) == (best.label, best.confidence)
    assert [tuple(other.values()) for other in answer["runners_up"]] == list(best.runners_up)
    assert "Use predict" in post(address, "assign", path).json()["detail"]
    assert "--catalogue" in post(address, "search", path).json()["detail"]


def test_what_a_route_would_not_read_is_refused(address, project):
    image = (project / "photos/label0/0.png").read_bytes()
    for answer, cause in (
        (post(address, "assign", image, where="label=label1"), "would not read 'where'"),
        (post(address, "search?top=1", image), "would not read 'top'"),
        (requests.post(f"{address}/embed", files=[("image", image)] * 2), "takes one image"),
    ):
        assert answer.status_code == 400
        assert cause in answer.json()["detail"]


def test_a_bad_request_gets_a_4xx_with_its_cause(address, project):
    good = (path := project / "photos/label0/0.png").read_bytes()
    for route, image, fields, cause in (
        ("embed", b"", {}, "the file is empty"),
        ("search", b"words", {}, "not an image"),
        ("assign", good[:200], {}, "cannot be decoded"),
        ("search", good, {"box": "1,2"}, "four numbers"),
        ("search", good, {"box": "nan,0,5,5"}, "is empty"),
        ("search", good, {"where": "colour=red"}, "no column 'colour'"),
        ("search", good, {"top": 0}, "top"),
        ("assign", good, {"precision": 2}, "under 1"),
        ("predict", good, {}, "has no classes"),
    ):
        answer = post(address, route, image, **fields)
        assert answer.status_code in (400, 422)
        assert cause in answer.json()["detail"]
    assert requests.post(f"{address}/embed", {"image": str(path)}).status_code == 422
    assert requests.get(f"{address}/pictures/0.png").status_code == 404


def test_it_takes_in_new_files_and_keeps_the_old_for_damaged_ones(address, live, project, tmp_path):
    def health():
        live.poll()
        return requests.get(f"{address}/health").json()

    path, first = photo(project / "photos/added/0.png", 99), health()
    assert (first["status"], first["catalogue"]["items"]) == ("ok", 25)
    before, other = post(address, "embed", path).json()["embedding"], stored(project)
    model_of(project).write_bytes(b"half a model")
    shutil.move(project / "photos", tmp_path / "away")
    now = health()
    assert (now["status"], now["model"], len(now["problems"])) == ("stale", first["model"], 2)
    path = tmp_path / "away/added/0.png"
    assert post(address, "search", path).json()["results"][0]["label"] == "added"
    for name in ("head.weight", "head.bias"):
        other["weights"][name] *= -1
    torch.save(other, model_of(project))
    assert health()["model"] == first["model"]  # it has no catalogue yet
    shutil.copytree(tmp_path / "away", project / "photos")
    with ThreadPoolExecutor(2) as pool:
        meanwhile = [pool.submit(post, address, "search", path) for _ in range(20)]
        now = health()
    assert (now["status"], now["problems"]) == ("ok", [])
    assert now["model"]["id"] != first["model"]["id"]
    assert all(one.result().json()["results"][0]["cosine"] > 0.999 for one in meanwhile)
    after = post(address, "embed", path).json()["embedding"]
    np.testing.assert_allclose(after, -np.array(before), atol=1e-6)


@pytest.mark.slow
def test_the_command_serves_its_project_and_finishes_its_requests_on_sigterm(project):
    server = start(project, "pipeline-alex serve --port 0")
    address = next(found[0] for line in server.stdout if (found := re.search(r"http\S+\d", line)))
    image = {"image": (project / "photos/label7/0.png").read_bytes()}
    whole = requests.Request("POST", address, files=image).prepare()

    def slowly():
        yield whole.body[:100]
        assert requests.get(f"{address}/health").ok
        server.send_signal(signal.SIGTERM)
        with pytest.raises(requests.ConnectionError):
            list(iter(lambda: requests.get(f"{address}/health"), None))
        yield whole.body[100:]

    kind = {"Content-Type": whole.headers["Content-Type"]}
    assert requests.post(f"{address}/assign", slowly(), headers=kind).json()["label"] == "label7"
    assert server.wait(30) == 0


def test_a_project_without_images_or_batches_embeds_until_they_come(
    served, project, tmp_path_factory, monkeypatch
):
    monkeypatch.chdir(project)
    away = shutil.move(project / "photos", tmp_path_factory.mktemp("away") / "photos")
    shutil.rmtree(project / "results/pack")
    live = Live(lambda: pipeline_alex.load(model_of(project)), None)
    address, path = served(serve_app(live, Access())), away / "label2/0.png"
    assert (post(address, "embed", path).ok, post(address, "assign", path).ok) == (True, False)
    assert "there is no catalogue" in requests.get(f"{address}/health").json()["problems"][0]
    shutil.copytree(away, project / "photos")
    live.poll()
    assert post(address, "assign", path).json()["label"] == "label2"
