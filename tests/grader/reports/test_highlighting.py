"""Tests that highlighted code keeps its text."""

from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from proxlab.reports.highlighting import highlight_python

FRAGMENTS = ["def", "class", "if", " ", "\n", "x", "é", "1e-3", "#", "'", '"', '"""', "\\", "<b>", "&amp;", "."]


@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_highlighting_adds_only_spans(source):
    page = BeautifulSoup(f"<pre>{highlight_python(source)}</pre>", "html.parser").pre
    assert page.text.strip("\n") == source.strip("\n")
    assert {tag.name for tag in page.find_all()} <= {"span"}


def test_tokens_get_the_classes_that_the_pages_colour():
    page = BeautifulSoup(highlight_python("def solve(x2):  # if\n    return iffy or 1e-3, 'a # b'"), "html.parser")
    assert [(tag["class"][0], tag.text) for tag in page.find_all()] == [
        ("k", "def"),
        ("nf", "solve"),
        ("c", "# if"),
        ("k", "return"),
        ("k", "or"),
        ("m", "1e-3"),
        ("s", "'a # b'"),
    ]
