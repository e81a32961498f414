from pipeline_alex.dataset.layouts.places import folder_places


def test_folders_called_query_and_gallery_among_other_classes_are_classes():
    names = ["gallery", "kitchen", "query"]
    assert [place.parts for place in folder_places(names).values()] == [(n,) for n in names]
    assert all(place.role for place in folder_places(["gallery/hat", "query/hat"]).values())
