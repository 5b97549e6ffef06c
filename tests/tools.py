"""Helpers that run the real commands and read their output files."""

import ast
import base64
import csv
import json
import os
import subprocess
import sysconfig
import time
import zipfile
import zlib
from contextlib import chdir
from pathlib import Path

import nbformat
import psutil
from click.testing import CliRunner
from nbclient import NotebookClient
from nbgrader.api import Gradebook

from proxlab.cli import main
from proxlab.course.answers import fill_notebook, read_reference_answers
from proxlab.course.directory import Course

ROOT = Path(__file__).parents[1]
SCRIPTS = Path(sysconfig.get_path("scripts"))
# As in an environment that was not activated.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {
    "PATH": os.defpath,
    "OPENBLAS_NUM_THREADS": "1",
}


def run_program(directory, program, *arguments, ok=True, env=None, **options):
    """Run the installed `program` in `directory`, and assert that it succeeds, or that it fails if `ok` is false."""
    command = [SCRIPTS / program, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=directory, env=ENVIRONMENT | (env or {}), capture_output=True, text=True, timeout=500, **options
    )
    result.output = result.stdout + result.stderr
    assert (result.returncode == 0) == ok, result.output
    return result


def run_proxlab(directory, *arguments, ok=True, program="proxlab", **options):
    """Run a proxlab command in `directory` and return its output.

    Without `options` or `program`, it runs in this process, which saves the import time.
    """
    if options or program != "proxlab":
        return run_program(directory, program, *arguments, ok=ok, **options).output
    with chdir(directory):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result.output


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def collect_files(directory, files, *arguments):
    """Zip `files`, import the archive with `proxlab collect toy`, and return the output."""
    return run_proxlab(directory, "collect", "toy", write_zip(directory / "download.zip", files), *arguments)


def get_error_line(directory, *arguments, **options):
    """Run a command that must fail, and return its single line of output."""
    lines = run_proxlab(directory, *arguments, ok=False, **options).strip().splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def grade_class(directory, assignment_id, *arguments, **options):
    """Grade `assignment_id` and return the JSON entries by student id. Use one job, since tests run in parallel."""
    run_proxlab(directory, "grade", assignment_id, "--json", "result.json", "--jobs", 1, *arguments, **options)
    return {entry["student"]: entry for entry in json.loads((directory / "result.json").read_text())["submissions"]}


def get_scores(entry):
    return {name: exercise["score"] for name, exercise in entry["exercises"].items()}


def get_feedback(entry):
    return "\n".join(text for exercise in entry["exercises"].values() for text in exercise["feedback"])


def create_notebook(directory, assignment_id, **answers):
    """Return the release of `assignment_id`, filled with the reference answers, which `answers` overrides."""
    course = Course(directory)
    return json.loads(
        fill_notebook(course.load_release(assignment_id), read_reference_answers(course, assignment_id) | answers)
    )


def create_toy_submission(directory, points=15, remark=""):
    """Return the JSON of a toy notebook that earns `points` (15, 10 or 5) and needs no manual grading."""
    blank_ids = {15: [], 10: ["twice_answer"], 5: ["shrink_answer"]}[points]
    notebook = create_notebook(directory, "toy", why="YOUR ANSWER HERE", plot="", **dict.fromkeys(blank_ids, ""))
    find_cell(notebook, "twice_answer" if points == 5 else "shrink_answer")["source"] += f"\n# {remark}"
    return json.dumps(notebook)


def find_cell(notebook, cell_id):
    return next(cell for cell in notebook["cells"] if cell.get("id") == cell_id)


def read_self_check_data(path):
    """Return the decompressed data of the self-checks in the released notebook `path`, by exercise id."""
    source = "".join(find_cell(json.loads(path.read_bytes()), "self_check_runtime")["source"])
    payloads = ast.literal_eval(ast.parse(source).body[1].value.args[1])
    return {name: json.loads(zlib.decompress(base64.b64decode(payload))) for name, payload in payloads.items()}


def create_code_cell(source):
    return {"cell_type": "code", "metadata": {}, "source": source, "outputs": [], "execution_count": None}


def create_markdown_cell(source):
    return {"cell_type": "markdown", "metadata": {}, "source": source}


def insert_cells(notebook, after_id, *new_cells):
    """Insert `new_cells` below the cell `after_id`, or at the end if it is None. A string becomes a code cell."""
    index = notebook["cells"].index(find_cell(notebook, after_id)) + 1 if after_id else len(notebook["cells"])
    notebook["cells"][index:index] = [create_code_cell(cell) if isinstance(cell, str) else cell for cell in new_cells]
    return notebook


def execute_notebook(notebook, directory):
    """Run `notebook` in a real kernel in `directory`, and return the executed copy."""
    cells = [cell | {"id": cell.get("id", f"own-{index}")} for index, cell in enumerate(notebook["cells"])]
    parsed_notebook = nbformat.reads(json.dumps(notebook | {"cells": cells}), 4)
    return NotebookClient(parsed_notebook, allow_errors=True, resources={"metadata": {"path": directory}}).execute()


def write_submission(directory, assignment_id, student_id, content, name=None):
    """Write `content`, either bytes or a notebook, to the submission directory of `student_id`. Return the path."""
    path = directory / "submitted" / student_id / assignment_id / (name or f"{assignment_id}.ipynb")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=1).encode())
    return path


def configure_course(directory, **settings):
    with (directory / "nbgrader_config.py").open("a") as config:
        config.writelines(f"c.Proxlab.{name} = {value!r}\n" for name, value in settings.items())


def edit_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def open_gradebook(directory):
    return Gradebook(f"sqlite:///{directory}/gradebook.db", "proxlab")


def read_auto_scores(directory, assignment_id):
    """Return the automatic scores in the gradebook, by student id and cell id."""
    with open_gradebook(directory) as gradebook:
        return {
            submission.student_id: {grade.name: grade.auto_score for grade in submission.notebooks[0].grades}
            for submission in gradebook.assignment_submissions(assignment_id)
        }


def enter_mark(directory, assignment_id, student_id, cell_id, score, comment=None):
    """Enter a mark as formgrader does."""
    with open_gradebook(directory) as gradebook:
        grade = gradebook.find_grade(cell_id, assignment_id, assignment_id, student_id)
        grade.manual_score, grade.needs_manual_grade = score, False
        if comment:
            gradebook.find_comment(cell_id, assignment_id, assignment_id, student_id).manual_comment = comment
        gradebook.db.commit()


def export_grades(directory, assignment_id):
    run_proxlab(directory, "export", assignment_id, "-o", "grades.csv")
    with (directory / "grades.csv").open() as csv_file:
        return {row["student"]: row for row in csv.DictReader(csv_file)}


def export_totals(directory, assignment_id="toy"):
    """Return each student's exported total, or their status if there is no total."""
    return {
        student_id: row["total"] or row["status"] for student_id, row in export_grades(directory, assignment_id).items()
    }


def export_statuses(directory, assignment_id):
    return {student_id: row["status"] for student_id, row in export_grades(directory, assignment_id).items()}


def read_autograded(directory, assignment_id, student_id):
    return nbformat.read(directory / "autograded" / student_id / assignment_id / f"{assignment_id}.ipynb", 4)


def read_feedback_page(directory, assignment_id, student_id):
    return (directory / "feedback" / student_id / assignment_id / f"{assignment_id}.html").read_text()


def disable_landlock():
    """Simulate a kernel without Landlock for this process and its children. Use it as `preexec_fn`."""
    import errno

    import pyseccomp as seccomp

    syscall_filter = seccomp.SyscallFilter(seccomp.ALLOW)
    syscall_filter.add_rule(seccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
    syscall_filter.load()


def wait_until(condition):
    """Poll until `condition()` is true, with a timeout of 120 seconds."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
