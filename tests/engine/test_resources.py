from support import new_project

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
