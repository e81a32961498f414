import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline_alex import PipelineError
from pipeline_alex.text import read_text

WESTERN = ["é", "café", "Größe", "Ñ", "£5", "€9", "½", "“x”", "ÀÉÎ", "™", "hat", "007", "coding: x"]
WIDE = [*WESTERN, "帽子", "шляпа", "👗", "قبعة"]
MARKED = ["utf-8-sig", "utf-16", "utf-32"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(["utf-8", "cp1252", "utf-16-le", "utf-16-be", *MARKED]), st.data())
def test_a_short_file_reads_as_it_was_written(tmp_path_factory, encoding, data):
    words = st.lists(st.sampled_from(WESTERN if encoding == "cp1252" else WIDE), max_size=6)
    text = "".join(f"a.jpg,{word}\n" for word in data.draw(words))
    (path := tmp_path_factory.getbasetemp() / "short.csv").write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize(("text", "encoding"), [("Ñandú\n", "cp1252"), ("шляпа,£\n", "utf-16-le")])
def test_one_word_is_not_taken_for_another_script(tmp_path, text, encoding):
    (tmp_path / "t").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t") == text


@pytest.mark.parametrize("saved_as", ["cp1251", *MARKED])
def test_a_named_encoding_is_used_unless_the_file_is_marked(tmp_path, saved_as):
    (tmp_path / "t").write_bytes("a.jpg,шляпа\r\n".encode(saved_as))
    assert read_text(tmp_path / "t", "cp1251") == "a.jpg,шляпа\n"


@pytest.mark.parametrize(
    ("raw", "message"), [(b"a.jpg,b\0c\n", "NUL"), (b"a\x81b", "known encoding")]
)
def test_what_is_not_text_is_refused(tmp_path, raw, message):
    (tmp_path / "t").write_bytes(raw)
    with pytest.raises(PipelineError, match=message):
        read_text(tmp_path / "t")
