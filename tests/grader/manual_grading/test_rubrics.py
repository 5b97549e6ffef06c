"""Tests of parsing mark schemes and merging two markers' changes."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from nbformat.v4 import new_code_cell, new_markdown_cell

from proxlab.course.mark_scheme import extract_model_answer, read_guide
from proxlab.course.release import CourseCell
from proxlab.manual_grading.protocol import Decision
from tests.course.corpus import COURSE
from tests.toy import create_nbgrader_cell

WORDS = st.lists(st.sampled_from(["Names", "$a_1 < b$", "3 points:", "-", "ρ", "**z**."]), min_size=1, max_size=6)
ITEMS = st.lists(st.tuples(st.sampled_from([-1, -0.5, 0.5, 1, 2, 10]), WORDS), max_size=5)
DECISIONS = st.builds(
    Decision,
    st.frozensets(st.sampled_from("ab")),
    st.sampled_from([0, 1]),
    st.sampled_from(["", "x", "y"]),
    st.booleans(),
)


@given(ITEMS, st.booleans(), st.sampled_from([" ", "\n  "]))
def test_mark_scheme_round_trips(items, is_code, separator):
    item_lines = [f"- {points} points: {separator.join(words)}" for points, words in items]
    lines = "\n".join(["BEGIN MARK SCHEME", "**Marking guide.** Be kind.", "", *item_lines, "END MARK SCHEME"]).split(
        "\n"
    )
    source = "\n".join(["BEGIN SOLUTION", "answer", *("# " * is_code + line for line in lines), "END SOLUTION"])
    cell = CourseCell.from_json(
        create_nbgrader_cell(new_code_cell if is_code else new_markdown_cell, "q", source, True, 10), 0, ""
    )
    parsed_items, advice = read_guide(cell)
    default_items = [] if any(points > 0 for points, _ in items) else [(10, "Full marks")]
    assert [(item.points, item.description) for item in parsed_items] == default_items + [
        (points, " ".join(words)) for points, words in items
    ]
    assert (len({item.id for item in parsed_items}), advice, extract_model_answer(cell)) == (
        len(parsed_items),
        "Be kind.",
        "answer",
    )


def test_shipped_mark_schemes_fit_number_keys_and_sum_to_points():
    for assignment_id in COURSE.assignment_ids:
        for cell in (cell for cell in COURSE.read_cells("source", assignment_id) if cell.is_manually_graded):
            items = read_guide(cell)[0]
            assert 1 < len(items) <= 9 and sum(item.points for item in items) == cell.points, cell.id


@given(DECISIONS, DECISIONS, DECISIONS)
def test_merge_is_atomic_and_preserves_concurrent_changes(base, local, remote):
    assert base.merge_change(base, local) == local == local.merge_change(base, local)
    assert remote.merge_change(base, local) == local.merge_change(base, remote)
    commented, scored = replace(base, comment=local.comment), replace(remote, comment=base.comment)
    assert scored.merge_change(base, commented) == replace(remote, comment=local.comment)
