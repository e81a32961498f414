import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from support import build, model_of, photo, table

from pipeline_alex.files import digest_file
from pipeline_alex.matching import assign_log
from pipeline_alex.matching.assign_log import AssignRun, add_run, read_runs
from pipeline_alex.matching.drift import ExpectedShares, _wilson, find_drift
from pipeline_alex.project import drift

DECISIONS = ("known", "unsure", "new")
CATALOGUED, ABSENT = np.array([0.7, 0.27, 0.03]), np.array([0.05, 0.35, 0.6])
FORMAT_1 = Path(__file__).parents[1] / "releases/assign-format1.jsonl"


def mix(new_share):
    return (1 - new_share) * CATALOGUED + new_share * ABSENT


def named(values):
    return dict(zip(DECISIONS, values, strict=True))


EXPECTED = ExpectedShares(0.95, 200, named(mix(1 / 3)), named(CATALOGUED), named(ABSENT))


def verdicts(shares, photos):
    """Of many runs, in which a product's three photos all get one decision."""
    runs = 3 * np.random.default_rng(0).multinomial(photos // 3, shares, 400)
    found = (find_drift(named(counts.tolist()), EXPECTED) for counts in runs)
    return Counter(each and ("model" if each.is_beyond_any_mix else "mix") for each in found)


@pytest.mark.parametrize("photos", [3, 30, 300, 3000])
def test_noise_is_seldom_called_drift_and_new_products_are_not_blamed_on_the_model(photos):
    assert verdicts(mix(1 / 3), photos)[None] >= 0.95 * 400
    assert verdicts(mix(0), photos)[None] >= 0.95 * 400
    assert verdicts(mix(1), photos)["model"] <= 0.05 * 400


def test_a_clear_move_is_found():
    assert verdicts([0.2, 0.7, 0.1], 150)["model"] >= 0.95 * 400
    assert verdicts([0, 0.05, 0.95], 150)["model"] >= 0.95 * 400
    assert verdicts(mix(0.9), 300)["mix"] >= 0.95 * 400
    assert _wilson(0.2, 35) == pytest.approx(
        binomtest(7, 35).proportion_ci(0.98, method="wilson"), abs=1e-4
    )


def test_the_reports_shares_add_up(finished):
    rows = table(finished["match"] / "results/evaluate/decisions.csv")
    shares = np.array([[float(row[name]) for name in DECISIONS] for row in rows]).reshape(4, 3, 3)
    np.testing.assert_allclose(shares.sum(axis=2), 1, atol=1e-3)
    new_share = round((products := int(rows[0]["products"])) / 3) / products
    mixed = (1 - new_share) * shares[:, 1] + new_share * shares[:, 2]
    np.testing.assert_allclose(shares[:, 0], mixed, atol=1e-3)


def test_status_tells_of_a_move_until_there_is_a_new_model(cli, project, monkeypatch, tmp_path):
    monkeypatch.chdir(project)
    monkeypatch.setattr(drift, "read_expected", lambda folder: {0.95: EXPECTED})
    for number in range(36):  # so small a project is unsure of all but copies
        photo(tmp_path / f"week{number // 6}/{number}.png", 100 + number)

    def status_after(*weeks, options=()):
        for week in weeks:
            cli("assign", tmp_path / f"week{week}", "--out", "filed.csv", *options)
        return cli("status").out

    assert "assign" not in status_after(0, 0, 0, 0)
    said = status_after(1, 2, 3)
    assert "Of its last 24 photos, 0% were known, 100% unsure and 0% new." in said
    assert "In the report, 48% were known" in said
    assert "No share of new products" in said
    first = json.loads((project / "logs/assign.jsonl").read_text().splitlines()[0])
    assert (first["model"], first["decisions"]) == (
        digest_file(model_of(project)),
        named([0, 6, 0]),
    )
    assert "0.97, so it is not compared" in status_after(4, options=("--precision", 0.97))
    assert "last 30 photos" in status_after(5)
    build(project, "train", train={"epochs": 3})
    assert "assign" not in status_after(0, 1, 2, 3)  # the report is the old model's
    build(project)
    assert "last 24 photos" in cli("status").out


def test_only_runs_on_a_projects_catalogue_are_recorded(cli, project, tmp_path):
    path, log = photo(tmp_path / "a.png", 3, 77), project / "logs/assign.jsonl"
    command = ("assign", path, "--out", "filed.csv", "--model", model_of(project), "--catalogue")
    cli(*command, project / "photos")
    assert not list(tmp_path.rglob("assign.jsonl"))
    cli(*command, project)
    assert len(read_runs(log)) == 1
    shutil.rmtree(project / "logs")
    (project / "logs").touch()
    assert "this run is not recorded" in cli(*command, project).err


def test_the_log_opens_in_its_first_format_and_stays_small(tmp_path, monkeypatch):
    [run] = read_runs(log := shutil.copy(FORMAT_1, tmp_path / "assign.jsonl"))
    assert (run.precision, run.decisions) == (0.95, named([58, 31, 22]))
    log.write_bytes(b'\xff\n[1]\n{"format": 1}\n' + log.read_bytes() + b'{"form\n')
    assert read_runs(log) == [run]
    monkeypatch.setattr(assign_log, "_KEPT_RUNS", 5)
    for number in range(50):
        add_run(log, AssignRun(**run.stored() | {"photos": str(number)}))
    assert len(log.read_text().splitlines()) <= 10
    assert [each.photos for each in read_runs(log)[-5:]] == ["45", "46", "47", "48", "49"]
