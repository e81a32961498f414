from pipeline_alex.dataset.layouts.path_info import parse_folders


def test_folders_called_query_and_gallery_among_other_classes_are_classes():
    names = ["gallery", "kitchen", "query"]
    assert [place.parts for place in parse_folders(names).values()] == [(n,) for n in names]
    assert all(place.role for place in parse_folders(["gallery/hat", "query/hat"]).values())
