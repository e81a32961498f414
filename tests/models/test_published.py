"""Downloads, from a mock of the Hub on loopback that serves one revision of a tiny model."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import timm
import transformers
from huggingface_hub import constants

from pipeline_alex import PipelineError
from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.models.encoders import open_encoder
from pipeline_alex.models.encoders.published import REVISIONS
from pipeline_alex.models.encoders.request import Request
from pipeline_alex.probe.backbones import BACKBONES

NAME, PROCESSOR = "facebook/dinov2-small", "preprocessor_config.json"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        is_pinned = revision == REVISIONS.get(repository)
        found = self.server.files.get(file, 404) if is_pinned else 500
        body = found if isinstance(found, bytes) else b""
        self.send_response(200 if body else found)
        self.send_header("X-Repo-Commit", revision)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", len(body))
        if found == 404 and not self.server.is_mirror:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(encoders, tmp_path, monkeypatch):
    """Its `files` holds each one's bytes, or the status to answer with."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {path.name: path.read_bytes() for path in Path(encoders["dino"]).iterdir()}
        server.is_mirror = False
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's retries
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def opened(name=NAME):
    return open_encoder(Request(name, (28, 28), TrainSettings(), Path()))[0]


def test_a_failed_download_of_the_normalisation_is_an_error_and_the_next_run_gets_it(hub):
    hub.files[PROCESSOR] = 503
    with pytest.raises(PipelineError, match=r"set train\.candidates to \[resnet18\.a1_in1k\]"):
        opened()
    processor = transformers.ViTImageProcessor(image_mean=[0.5] * 3, image_std=[0.5] * 3)
    hub.files[PROCESSOR] = processor.to_json_string().encode()
    assert opened().mean == [0.5] * 3


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_model_that_publishes_no_normalisation_gets_imagenets(hub, said, is_mirror):
    hub.is_mirror = is_mirror
    assert opened().mean == [0.485, 0.456, 0.406]
    assert any("does not say how its images are normalised" in message for message in said)


def test_what_was_downloaded_opens_without_the_hub(hub, monkeypatch):
    opened()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert opened().depth == 4


def test_a_timm_model_is_asked_for_at_its_revision_too(hub, monkeypatch, encoders):
    monkeypatch.setitem(REVISIONS, "timm/test_resnet.r160_in1k", "a" * 40)
    hub.files = {"model.safetensors": Path(encoders["resnet"], "model.safetensors").read_bytes()}
    saved = timm.create_model(f"local-dir:{encoders['resnet']}", pretrained=True)
    assert opened("test_resnet.r160_in1k").model.conv1[0].weight.equal(saved.conv1[0].weight)


def test_every_default_encoder_is_pinned():
    assert {rung.name for rung in BACKBONES} == {name.removeprefix("timm/") for name in REVISIONS}
