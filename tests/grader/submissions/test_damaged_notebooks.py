"""Tests of notebooks modified by editors and students, graded in one batch of the `admm` assignment."""

import copy
import json

import nbformat
import pytest

from proxlab.filesystem import read_tree
from tests.tools import (
    create_code_cell,
    create_markdown_cell,
    create_notebook,
    find_cell,
    get_scores,
    grade_class,
    insert_cells,
    read_auto_scores,
    read_feedback_page,
    write_submission,
)

FULL_SCORES = {"rho_sweep": 25, "collinear_design": 25, "admm_ridge": 30}
WRONG_ANSWER = "def admm_ridge(X, y, lam, rho, max_iter=500, eps_abs=1e-4, eps_rel=1e-4):\n    return None"
STUB = 'def admm_ridge(X, y, lam, rho):\n    """Solve it."""\n    # YOUR CODE HERE\n    raise NotImplementedError()'
MUTATIONS = {}


def register_mutation(expected_note):
    """Return a decorator that registers a notebook mutation whose grading notes must contain `expected_note`."""
    return lambda mutate: MUTATIONS.setdefault(mutate.__name__, (mutate, expected_note))


def duplicate_cell(notebook, cell_id, source):
    return copy.deepcopy(find_cell(notebook, cell_id)) | {"id": f"{cell_id}-copy", "source": source}


def get_source(notebook, cell_id):
    return "".join(find_cell(notebook, cell_id)["source"])


def strip_metadata(notebook):
    notebook["metadata"], notebook["nbformat_minor"] = {}, 0
    for cell in notebook["cells"]:
        cell["metadata"] = {}
        cell.pop("id", None)


@register_mutation("duplicated or split")
def insert_wrong_answer_above(notebook):
    insert_cells(notebook, "admm_ridge_statement", duplicate_cell(notebook, "admm_ridge_answer", WRONG_ANSWER))


@register_mutation("duplicated or split")
def insert_stub_below_answer(notebook):
    insert_cells(notebook, "admm_ridge_answer", duplicate_cell(notebook, "admm_ridge_answer", STUB))


@register_mutation("duplicated or split")
def split_answer_cell(notebook):
    first, second = get_source(notebook, "rho_sweep_answer").split("def fastest_rho")
    find_cell(notebook, "rho_sweep_answer")["source"] = first
    insert_cells(notebook, "rho_sweep_answer", duplicate_cell(notebook, "rho_sweep_answer", f"def fastest_rho{second}"))


@register_mutation("moved")
def move_answer_above_lesson(notebook):
    notebook["cells"].insert(
        0, notebook["cells"].pop(notebook["cells"].index(find_cell(notebook, "admm_ridge_answer")))
    )


@register_mutation("Markdown cell")
def convert_answer_to_markdown(notebook):
    find_cell(notebook, "admm_ridge_answer")["cell_type"] = "markdown"


@register_mutation("Markdown cell")
def move_answer_to_fenced_block(notebook):
    notebook["cells"].append(
        create_markdown_cell(f"My answer:\n\n```python\n{get_source(notebook, 'admm_ridge_answer')}\n```")
    )
    find_cell(notebook, "admm_ridge_answer")["source"] = STUB


@register_mutation(None)
def insert_old_attempt_as_markdown(notebook):
    insert_cells(notebook, "admm_ridge_answer", create_markdown_cell(WRONG_ANSWER))


@register_mutation("without the course's label")
def move_answer_and_helper_to_new_cells(notebook):
    answer = get_source(notebook, "admm_ridge_answer").replace("np.sqrt", "root")
    find_cell(notebook, "admm_ridge_answer")["source"] = STUB
    insert_cells(
        notebook,
        "admm_ridge_statement",
        create_code_cell("def root(x):\n    return x ** 0.5"),
        create_code_cell(answer),
    )


@register_mutation(None)
def merge_answer_into_self_check(notebook):
    answer = notebook["cells"].pop(notebook["cells"].index(find_cell(notebook, "admm_ridge_answer")))
    find_cell(notebook, "admm_ridge")["source"] = f"{answer['source']}\n\n{get_source(notebook, 'admm_ridge')}"


@register_mutation("were missing")
def delete_course_cells(notebook):
    notebook["cells"] = [cell for cell in notebook["cells"] if cell["metadata"]["nbgrader"]["solution"]]


@register_mutation("were edited")
def corrupt_lesson_cells(notebook):
    find_cell(notebook, "admm_lasso")["source"] = get_source(notebook, "admm_lasso").replace("lam / rho", "lam")
    find_cell(notebook, "admm_ridge")["source"] = "while True:\n    pass"


@register_mutation("were edited")
def add_import_to_unlabelled_lesson(notebook):
    find_cell(notebook, "imports")["source"] = f"from math import sqrt as root\n{get_source(notebook, 'imports')}"
    find_cell(notebook, "admm_lasso")["source"] = get_source(notebook, "admm_lasso").replace("lam / rho", "lam")
    find_cell(notebook, "admm_ridge_answer")["source"] = get_source(notebook, "admm_ridge_answer").replace(
        "np.sqrt", "root"
    )
    strip_metadata(notebook)


@register_mutation(None)
def insert_reset_and_draft_above_lesson(notebook):
    notebook["cells"][:0] = [create_code_cell("%reset -f"), create_code_cell("def soft_threshold(v, t):\n    pass")]


@register_mutation(None)
def define_correct_answer_after_error(notebook):
    insert_cells(notebook, "admm_ridge_statement", create_code_cell(WRONG_ANSWER))
    mount = "from google.colab import drive\ndrive.mount('/content')"
    find_cell(notebook, "admm_ridge_answer")["source"] = f"{mount}\n{get_source(notebook, 'admm_ridge_answer')}"


@register_mutation("A marker will look")
def merge_written_answers(notebook):
    find_cell(notebook, "rho_sweep_written")["source"] += get_source(notebook, "collinear_written")
    find_cell(notebook, "collinear_written")["source"] = "YOUR ANSWER HERE"


@register_mutation("skip-execution")
def add_skip_execution_tags(notebook):
    for cell in notebook["cells"]:
        cell["metadata"]["tags"] = ["skip-execution"]


@register_mutation("lost their labels")
def apply_colab_metadata(notebook):
    strip_metadata(notebook)
    notebook["metadata"] = {"colab": {"provenance": []}, "widgets": {"application/vnd.jupyter.widget-state+json": {}}}
    for index, cell in enumerate(notebook["cells"]):
        cell["metadata"] = {"id": f"aB3dE{index}"}


@register_mutation(None)
def set_unknown_kernel_and_large_output(notebook):
    notebook["metadata"]["kernelspec"] = {"name": "conda-env-py", "display_name": "base", "language": "python"}
    find_cell(notebook, "imports")["outputs"] = [
        {"output_type": "stream", "name": "stdout", "text": ["x" * 99 + "\n"] * 10**5}
    ]


@register_mutation("another type")
def convert_written_answer_to_code(notebook):
    find_cell(notebook, "collinear_written")["cell_type"] = "code"


@register_mutation(None)
def move_written_answer_below_stub(notebook):
    insert_cells(notebook, "collinear_written", create_markdown_cell(get_source(notebook, "collinear_written")))
    find_cell(notebook, "collinear_written")["source"] = "YOUR ANSWER HERE"


@register_mutation("A marker will look")
def move_written_answer_to_end(notebook):
    notebook["cells"].append(create_markdown_cell(get_source(notebook, "collinear_written")))
    find_cell(notebook, "collinear_written")["source"] = "YOUR ANSWER HERE"


FILE_NAMES = {
    "copy": "admm (1).ipynb",
    "capitals": "ADMM.IPYNB",
    "Zoë O'Né": "mes devoirs/été 2.ipynb",
    "txt": "admm.txt",
}
UNREADABLE_FILES = {
    "empty file": (b"", "is empty"),
    "pdf": (b"%PDF-1.7\n\xff\xfe", "is a PDF"),
    "nested": (b'{"cells":' + b"[" * 100_000, "nested too deeply"),
    "other json": (b"[1, 2]", "no list of cells"),
}


@pytest.fixture(scope="module")
def results(course):
    clean_notebook = create_notebook(
        course, "admm", rho_sweep_plot="print(rho_sweep(X, y, lam, [1])[0]['iterations'])"
    )  # fast
    content = json.dumps(clean_notebook, indent=1, ensure_ascii=False)
    write_submission(course, "admm", "clean", clean_notebook)
    for student_id, (mutate, _) in MUTATIONS.items():
        notebook = copy.deepcopy(clean_notebook)
        mutate(notebook)
        write_submission(course, "admm", student_id, notebook)
    for student_id, name in FILE_NAMES.items():
        write_submission(course, "admm", student_id, clean_notebook, name)
    crlf_notebook = clean_notebook | {
        "cells": [cell | {"source": cell["source"].replace("\n", "\r\n")} for cell in clean_notebook["cells"]]
    }
    write_submission(
        course, "admm", "windows", json.dumps(crlf_notebook, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    )
    write_submission(course, "admm", "several", clean_notebook, "final.ipynb")
    write_submission(course, "admm", "several", (course / "release/admm/admm.ipynb").read_bytes())
    for student_id, (file_bytes, _) in UNREADABLE_FILES.items():
        write_submission(course, "admm", student_id, file_bytes)
    write_submission(course, "admm", "truncated", content[:30_000].encode())
    write_submission(course, "admm", "other assignment", create_notebook(course, "proximal"))
    write_submission(
        course, "advanced", "s1", create_notebook(course, "proximal")
    )  # the lesson of `advanced` defines a function of a `proximal` exercise
    assert grade_class(course, "advanced")["s1"]["status"] == "unreadable"
    write_submission(course, "admm", "empty folder", b"").unlink()
    link = write_submission(course, "admm", "link", b"")
    link.unlink()
    link.symlink_to(course / "solutions/admm/admm.ipynb")

    snapshot = read_tree(course / "submitted")
    entries = grade_class(course, "admm")
    assert read_tree(course / "submitted") == snapshot
    return entries


@pytest.mark.parametrize("student_id", ["clean", "windows", "several", *MUTATIONS, *FILE_NAMES])
@pytest.mark.slow
def test_damaged_notebook_scores_match_clean_notebook(course, results, student_id):
    assert get_scores(results[student_id]) == FULL_SCORES
    assert read_auto_scores(course, "admm")[student_id] == read_auto_scores(course, "admm")["clean"]
    assert "almost flat valley" in read_feedback_page(course, "admm", student_id)
    autograded = nbformat.read(course / "autograded" / student_id / "admm/admm.ipynb", 4)
    nbformat.validate(autograded)
    cell_ids = [cell.metadata.nbgrader.grade_id for cell in autograded.cells if "nbgrader" in cell.metadata]
    assert cell_ids == [cell["id"] for cell in create_notebook(course, "admm")["cells"]]


@pytest.mark.slow
def test_fixes_are_reported_in_notes_and_feedback(course, results):
    notes = {student_id: expected_note for student_id, (_, expected_note) in MUTATIONS.items() if expected_note}
    notes |= dict.fromkeys(FILE_NAMES, "Found as") | {"several": "the most answers count first"}
    for student_id, expected_note in notes.items():
        assert expected_note in " ".join(results[student_id]["notes"]), student_id
        assert expected_note.replace("'", "&#39;") in read_feedback_page(course, "admm", student_id)
    assert results["clean"]["notes"] == results["windows"]["notes"] == []


@pytest.mark.slow
def test_unreadable_submission_reports_cause_and_records_no_score(course, results):
    causes = {student_id: cause for student_id, (_, cause) in UNREADABLE_FILES.items()}
    for student_id, cause in (causes | {"truncated": "cut short", "other assignment": "another assignment"}).items():
        assert results[student_id]["status"] == "unreadable"
        assert cause in results[student_id]["notes"][0]
        assert student_id not in read_auto_scores(course, "admm")
    assert results["empty folder"]["status"] == results["link"]["status"] == "missing"
