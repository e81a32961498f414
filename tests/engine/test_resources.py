import pytest
from support import new_project

from pipeline_alex.engine import resources
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.engine.resources import megabytes_for_images
from pipeline_alex.workspace import Project


def test_the_memory_asked_for_follows_the_images_before_any_is_indexed(tmp_path):
    asked = []
    for each in (10, 1000):
        for label in range(4):
            (folder := tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
            for number in range(each):
                (folder / f"{number}.jpg").write_bytes(b"\xff\xd8\xff%d %d" % (label, number))
        make_plan(project := Project.open(new_project(tmp_path, "classify", "photos")))
        asked.append(megabytes_for_images(project))
    assert asked == [1, 12]


@pytest.mark.parametrize(("nodes", "cores"), [("2\n4\n", 4), ("2\n64\n", 8), (None, 8)])
def test_no_job_asks_for_more_cores_than_a_node_has(tmp_path, monkeypatch, nodes, cores):
    monkeypatch.setattr(resources, "_sinfo", lambda field: nodes)
    config = Project.open(new_project(tmp_path, train={"threads": None})).config
    assert resources.pack_threads(config, on_cluster=True) == cores
    assert resources.train_threads(config, on_cluster=True) == cores
