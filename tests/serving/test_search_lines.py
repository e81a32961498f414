from pipeline_alex.serving.catalogue_index import Match
from pipeline_alex.serving.tables import search_lines


def test_a_cell_that_is_cut_short_shows_it():
    match = Match("tee", "a.jpg", 0.5, 0.5, 0.5, {"whole": "x" * 40, "cut": "y" * 41})
    [line] = search_lines({"query.jpg": [match]})
    assert line.split("\t")[3:] == ["whole=" + "x" * 40, "cut=" + "y" * 39 + "…"]
