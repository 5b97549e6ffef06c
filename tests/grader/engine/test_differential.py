"""Differential tests that run seeded combinations of notebook edits in a real kernel and through proxlab."""

import copy
import random

import pytest

from tests.grader.engine.notebook_edits import NOTEBOOK_EDITS, DraftSubmission
from tests.grader.sandbox.test_shell import normalize_output
from tests.tools import (
    create_code_cell,
    create_notebook,
    execute_notebook,
    get_scores,
    grade_class,
    read_autograded,
    read_feedback_page,
    write_submission,
)

POINTS = {"shrink": 10, "twice": 5}
PROBE_CONDITIONS = {
    "shrink": "shrink(np.array([4.0, 8.0]), 1.5).tolist() == [1, 2]",
    "twice": "twice([1, 5]).tolist() == [2, 10]",
}


def generate_drafts(toy, seed, count):
    """Yield `count` pairs of a name and a draft. Every edit occurs at least once."""
    rng = random.Random(seed)
    shuffled_edits = rng.sample(NOTEBOOK_EDITS, len(NOTEBOOK_EDITS))
    for index in range(count):
        selected_edits = {*shuffled_edits[index::count], *rng.sample(NOTEBOOK_EDITS, 3)}
        draft = DraftSubmission(create_notebook(toy, "toy"))
        for edit in sorted(selected_edits, key=NOTEBOOK_EDITS.index):
            edit(draft)
        yield (
            f"{index}-"
            + "-".join(str(NOTEBOOK_EDITS.index(edit)) for edit in sorted(selected_edits, key=NOTEBOOK_EDITS.index)),
            draft,
        )


def run_in_kernel(draft, directory):
    """Run `draft` in `directory`, and return the executed notebook and the expected scores.

    An exercise earns its points if it is correct at its self-check or at any later cell.
    """
    for name, content in draft.files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    cells, probed_ids = [], []
    for cell in copy.deepcopy(draft.notebook["cells"]):
        probed_ids += [cell["id"]] if cell.get("id") in PROBE_CONDITIONS else []
        probes = [
            create_code_cell(f"assert {PROBE_CONDITIONS[name]}") | {"metadata": {"probe": name}} for name in probed_ids
        ]
        cells += [cell, *probes * (cell["cell_type"] == "code")]
    notebook = execute_notebook(draft.notebook | {"cells": cells}, directory)
    passed_ids = {cell.metadata.probe for cell in notebook.cells if "probe" in cell.metadata and not cell.outputs}
    notebook.cells = [cell for cell in notebook.cells if "probe" not in cell.metadata]
    return notebook, {name: points * (name in passed_ids) for name, points in POINTS.items()}


def extract_outputs(notebook, sources):
    """Return the pixels and the stdout lines, without timings, of the cells whose source is in `sources`."""
    outputs = [output for cell in notebook.cells if cell.source in sources for output in cell.outputs]
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout").splitlines()
    figures = [normalize_output(output) for output in outputs if "image/png" in output.get("data", {})]
    return figures, [
        line for line in printed if not any(word in line for word in ("times:", "Wall", "loop", "slowest"))
    ]


@pytest.mark.parametrize(("seed", "count"), [(0, 5), (1, 18)])
@pytest.mark.slow
def test_scores_and_outputs_match_real_kernel(toy, tmp_path, seed, count):
    expected = {}
    for name, draft in generate_drafts(toy, seed, count):
        (directory := tmp_path / name).mkdir()
        expected[name] = saved, _ = run_in_kernel(draft, directory)
        for student_id, notebook in ((f"{name}-saved", saved), (f"{name}-cleared", draft.notebook)):
            write_submission(toy, "toy", student_id, notebook)
            for file_name, content in draft.files.items():
                write_submission(toy, "toy", student_id, content.encode(), file_name)

    results = grade_class(toy, "toy")
    course_sources = {
        cell["source"] for cell in create_notebook(toy, "toy", twice_answer="", shrink_answer="", plot="")["cells"]
    }
    for name, (saved, points) in expected.items():
        student_sources = {cell.source for cell in saved.cells if cell.cell_type == "code"} - course_sources
        is_error_free = not any(
            output.output_type == "error" for cell in saved.cells for output in cell.get("outputs", [])
        )
        for student_id in (f"{name}-saved", f"{name}-cleared"):
            assert get_scores(results[student_id]) == points, student_id
            assert "waits for a person" not in " ".join(results[student_id]["notes"]), student_id
            if is_error_free:
                assert extract_outputs(read_autograded(toy, "toy", student_id), student_sources) == extract_outputs(
                    saved, student_sources
                ), student_id
                assert "as it was saved" not in read_feedback_page(toy, "toy", student_id), student_id
