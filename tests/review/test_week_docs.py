import re
import signal

import pytest
import requests
from support import REPOSITORY, shell, start, table, truth_of


def answer_all(address):
    while questions := requests.post(f"{address}questions", json={}).json()["questions"]:
        shown = [truth_of(picture["path"]) for picture in questions[0]["pictures"]]
        reply = {"taken_out": [number for number, item in enumerate(shown) if item != shown[0]]}
        if shown and shown[0] < 200:
            reply["product"] = f"{shown[0]:03}"
        elif shown:
            reply["new_product"] = {"name": f"Hat {shown[0]}"}
        sent = requests.post(f"{address}answers", json={"key": questions[0]["key"], **reply})
        assert sent.ok, sent.text


@pytest.mark.slow
def test_the_week_runs_as_it_is_written(week):
    text = (REPOSITORY / "docs/week.md").read_text()
    [commands] = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    assign, review, export = commands.splitlines()
    assert shell(week, assign, HOME=str(week)).strip().endswith(review)

    server = start(week, f"{review} --port 0")
    answer_all(next(found[0] for line in server.stdout if (found := re.search(r"http\S+", line))))
    server.send_signal(signal.SIGINT)
    printed = server.communicate()[0]
    assert server.returncode == 0
    [ending] = re.findall(r"```text\n(.*?)```", text, re.DOTALL)
    assert re.match(re.sub(r"\d+", r"\\d+", ending), printed)
    assert printed.strip().endswith(export)

    shell(week, export)
    rows = table(week / "import.csv")
    assert len(rows) == len(list(week.glob("import-photos/*"))) == 32
    assert {row["name"] for row in rows} >= {f"Hat {item}" for item in range(200, 204)}
