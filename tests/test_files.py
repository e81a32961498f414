import csv

from hypothesis import example, given
from hypothesis import strategies as st

from pipeline_alex.files import write_csv

cells = st.text(st.sampled_from('a=+@ ,"\r\n\t\x0b\x85'), max_size=5)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4))
@example([("a\r=1+1", " =1"), ("\n@x", "b")])
def test_any_names_come_back_in_their_rows_and_none_starts_a_formula(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write_csv(path, rows[0], rows[1:])
    with path.open(newline="", encoding="utf-8") as file:
        found = list(csv.reader(file))
    assert [tuple(cell.removeprefix("'") for cell in row) for row in found] == rows
    assert not any(cell.lstrip().startswith(tuple("=+@")) for row in found for cell in row)
