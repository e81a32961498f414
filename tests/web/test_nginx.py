"""A real nginx and a real browser, on loopback."""

import os
import re
import shutil
import socket
from contextlib import suppress

import pytest
import requests
from support import REPOSITORY, model_of, photo, start, wait_for

import pipeline_alex
from pipeline_alex.serving.live import Live
from pipeline_alex.web.guards import Access
from pipeline_alex.web.serve import serve_app

TOKEN, NAME = "0123456789abcdef", "shop.localhost"  # browsers take that name for loopback
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    {temporary}
    server {{ listen 127.0.0.1:{plain}; location / {{ proxy_pass {server}; }} }}
    server {{ listen 127.0.0.1:{documented}; {location} }}
    server {{
        listen 127.0.0.1:{under_path};
        location /photos/ {{ proxy_pass {server}/; proxy_set_header Host $host; }}
    }}
    server {{ listen 127.0.0.1:{other}; default_type text/html; return 200 "another site"; }}
}}
"""


def free_ports(*names):
    listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in names}
    ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
    for listener in listeners.values():
        listener.close()
    return ports


@pytest.fixture
def ports(served, finished, tmp_path):
    live = Live(lambda: pipeline_alex.load(model_of(finished["match"])), finished["match"])
    server = served(serve_app(live, Access(token=TOKEN, names=(NAME,))))
    ports = free_ports("plain", "documented", "under_path", "other")
    location = re.search(r"```nginx\n(.*?)```", (REPOSITORY / "docs/serving.md").read_text(), re.S)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = CONFIG.format(
        temporary=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
        location=location[1].replace("http://127.0.0.1:8000", server),
        server=server,
        **ports,
    )
    (tmp_path / "nginx.conf").write_text(config)
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "install nginx"
    nginx = start(tmp_path, f"{program} -e stderr -p . -c nginx.conf")

    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{ports['other']}").ok

    wait_for(is_up, nginx)
    return ports


@pytest.mark.slow
def test_the_page_signs_in_and_answers_and_other_pages_are_refused(page, ports, tmp_path):
    path = photo(tmp_path / "a.png", 3, 77)
    large = tmp_path / "large.png"
    large.write_bytes(path.read_bytes() + bytes(2_000_000))
    for proxy, folder in (("under_path", "photos/"), ("documented", ""), ("plain", "")):
        page.context.clear_cookies()
        page.goto(address := f"http://{NAME}:{ports[proxy]}/{folder}")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.locator("#release", has_text="release").wait_for()  # so its script has run
        page.set_input_files("#file", large if proxy == "documented" else path)
        page.locator("#results li:first-child", has_text="label3").wait_for()
        assert page.url == address
    assert TOKEN not in (tmp_path / "access.log").read_text()
    page.set_input_files("#file", large)
    page.get_by_text("client_max_body_size").wait_for()

    for other in (NAME, "other.localhost"):
        page.goto(f"http://{other}:{ports['other']}/")
        form = f"<form method=post action={address}search enctype=multipart/form-data><button>"
        page.set_content(form)
        with page.expect_response("**/search") as answer:
            page.click("button")
        assert answer.value.status == 403

    # Over plain HTTP to another machine, a browser sends no Sec-Fetch-Site.
    for origin, status in ((NAME, 200), ("other.test", 403)):
        headers = {"Host": NAME, "Origin": f"http://{origin}:{ports['plain']}"}
        answer = requests.post(
            f"http://127.0.0.1:{ports['plain']}/assign",
            files={"image": path.read_bytes()},
            headers=headers | {"Authorization": f"Bearer {TOKEN}"},
        )
        assert answer.status_code == status
