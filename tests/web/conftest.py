import shutil
import threading
from contextlib import ExitStack

import pytest

from pipeline_alex.web.guards import Access
from pipeline_alex.web.site import listen, server_for


@pytest.fixture
def served():
    """Runs an app under uvicorn, on a free port of this machine, and gives its address."""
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
