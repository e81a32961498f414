import logging
import os
import shutil
import signal
import sys
import threading
from contextlib import ExitStack

import pytest
import torch
from hypothesis import settings
from support import STARTED, build, clear_feature_cache, new_project

from pipeline_alex.cli import main
from pipeline_alex.console import log
from pipeline_alex.models.features import TowerPass

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _empty_feature_cache():
    clear_feature_cache()


@pytest.fixture
def encoded(monkeypatch):
    """How many images each call has put through a tower, in order to cache their features."""
    counts, encode = [], TowerPass.encode

    def counting(self, load, rows, chunk=None):
        if chunk is None:  # and not the fixed image that names the cache
            counts.append(len(rows))
        return encode(self, load, rows, chunk)

    monkeypatch.setattr(TowerPass, "encode", counting)
    return counts


@pytest.fixture(autouse=True)
def _no_process_left_running():
    yield
    while STARTED:
        if (process := STARTED.pop()).poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def said():
    """The messages that the product gives during a test."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    yield messages
    log.removeHandler(handler)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run a command in an empty folder. Returns what it printed on stdout and on stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["pipeline-alex", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        printed = capsys.readouterr()
        assert exit_.value.code == code, printed
        return printed

    return run


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A finished project for each task. Tests that change one take a copy."""
    roots = {
        task: new_project(tmp_path_factory.mktemp(task), task) for task in ("match", "classify")
    }
    for root in roots.values():
        build(root)
    return roots


@pytest.fixture
def project(finished, tmp_path):
    return shutil.copytree(finished["match"], tmp_path / "project")


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Folders as the hub's clients save them, holding tiny models with random weights."""
    import timm
    import transformers

    folder = tmp_path_factory.mktemp("encoders")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=4, num_attention_heads=2, image_size=28, patch_size=7
    )
    transformers.Dinov2Model(config).save_pretrained(folder / "dino")
    timm.models.save_for_hf(
        timm.create_model("test_resnet"), folder / "resnet", safe_serialization=True
    )
    return {name: str(folder / name) for name in ("dino", "resnet")}


@pytest.fixture
def served():
    """Runs an app under uvicorn, on a free port of this machine, and gives its address."""
    from pipeline_alex.web.guards import Access
    from pipeline_alex.web.site import listen, server_for

    with ExitStack() as running:

        def start(app):
            listener, server = listen(Access(), 0), server_for(app)
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            running.callback(thread.join)
            running.callback(setattr, server, "should_exit", True)
            return address

        yield start


@pytest.fixture
def page():
    """A tab of Chromium. An error in a script, or anything that the page's policy blocks, fails."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, errors = browser.new_page(), []
        tab.on("pageerror", errors.append)
        tab.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        yield tab
        browser.close()
    assert errors == []
