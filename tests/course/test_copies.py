"""The search for copies, on classes of the corpus's independent right answers and on renamed copies of them."""

import ast
import random
from functools import cache

import pytest

from proxlab.models import Cell
from proxlab.reports.copies import measure_stubs
from proxlab.reports.copy_search import AnswerSource, SourceKind, find_copies
from proxlab.submissions.fingerprints import compute_fingerprints
from tests.course import corpus

pytestmark = pytest.mark.parametrize("assignment_id", corpus.COURSE.assignment_ids)
load_release = cache(corpus.COURSE.load_release)


def disguise_code(code):
    """Return `code` reformatted, without its comments, and with new names for the variables that it assigns."""
    tree = ast.parse(code)
    parameters = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    outer_names = {
        name for node in ast.walk(tree) if isinstance(node, ast.Nonlocal | ast.Global) for name in node.names
    }
    assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)} - parameters - outer_names
    for node in names:
        node.id = f"my_{node.id}" if node.id in assigned else node.id
    return f"# My own work\n{ast.unparse(tree)}"


def create_source(assignment_id, name, answers, kind=SourceKind.STUDENT):
    cells = [Cell("code", code, f"{exercise_id}_answer") for exercise_id, code in answers.items()]
    return AnswerSource(kind, name, compute_fingerprints(cells, load_release(assignment_id)))


@cache
def list_independent_answers(assignment_id, seed):
    """Return the answers of each student of a class in which no corpus answer occurs twice."""
    columns = {}
    for exercise_id in load_release(assignment_id).exercises:
        entries = corpus.load_entries(assignment_id, exercise_id)["right"].values()
        columns[exercise_id] = [entry["code"] for entry in entries if "code" in entry and entry.get("blind")]
        random.Random(f"{seed} {exercise_id}").shuffle(columns[exercise_id])
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]


def get_reference_answers(assignment_id):
    return {name: corpus.get_reference_source(assignment_id, name) for name in load_release(assignment_id).exercises}


def search_class(assignment_id, answers_by_student):
    """Return the source that is named for each flagged student."""
    sources = [create_source(assignment_id, name, answers) for name, answers in answers_by_student.items()]
    sources.append(
        create_source(assignment_id, "reference", get_reference_answers(assignment_id), SourceKind.REFERENCE)
    )
    matches = find_copies(sources, measure_stubs(load_release(assignment_id)))
    return {match.student.name: match.original.name for match in matches}


def test_independent_submissions_are_not_flagged(assignment_id):
    for seed in range(3):
        answers = list_independent_answers(assignment_id, seed)
        assert len(answers) >= 4
        assert search_class(assignment_id, {f"s{index}": row for index, row in enumerate(answers)}) == {}


def test_renamed_copies_are_flagged_with_their_source(assignment_id):
    originals = {f"s{index}": row for index, row in enumerate(list_independent_answers(assignment_id, 0))}
    copies = {
        f"copy of {name}": {exercise_id: disguise_code(code) for exercise_id, code in answers.items()}
        for name, answers in (originals | {"reference": get_reference_answers(assignment_id)}).items()
    }
    assert search_class(assignment_id, originals | copies) == {name: name.removeprefix("copy of ") for name in copies}


def test_reference_stays_evidence_when_the_whole_class_copies_most_of_it(assignment_id):
    first_id, *_ = reference_answers = get_reference_answers(assignment_id)
    rows = list_independent_answers(assignment_id, 0)
    answers = {f"s{index}": reference_answers | {first_id: row[first_id]} for index, row in enumerate(rows)}
    assert search_class(assignment_id, answers) == dict.fromkeys(answers, "reference")
