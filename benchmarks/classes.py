"""Writes the submissions of a simulated class.

In a `realistic` class, each answer is drawn from the right answers of the corpus. Every fourth student has one of its
wrong answers, and half of the students add one to three cells of own_cells.toml. No two notebooks have the same code.
In a `simple` class, all have the reference answers, and every fourth has the edits of a student of the sample class.

The saved outputs of the course's cells are those in solutions/, also below a wrong answer. Those of an added cell are
from a kernel with the reference answers. In a realistic class, the answer cells have their own printed outputs.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Any, Literal, get_args

import click

from benchmarks.courses import copy_built_course
from benchmarks.experiments import OutputsById, run_experiments
from benchmarks.notebooks import OwnCell, SolutionNotebook, execute_own_cells, read_solution_notebooks
from proxlab.commands.demo import load_sample_class
from proxlab.course.answers import apply_edits, read_reference_answers
from proxlab.course.directory import Course
from proxlab.filesystem import write_file
from tests.course.corpus import EXERCISES, load_answers

ClassKind = Literal["realistic", "simple"]
KIND_OPTION = click.option("--kind", type=click.Choice(get_args(ClassKind)), default="realistic", show_default=True)
SIZES_OPTION = click.option(
    "--students", "student_counts", multiple=True, default=(200, 2000), show_default=True, help="May be repeated."
)
PS1_PROFILES = [{"edits": {"problem1:squares": [["range(1, n + 1)", "range(n)"]]}}]


@dataclass
class Student:
    """What a student wrote."""

    answers: dict[str, str]  # by cell id
    own_cells: list[OwnCell] = field(default_factory=list)
    outputs: OutputsById = field(default_factory=dict)  # in place of the solution's


def write_submissions(
    course: Course,
    assignment_id: str,
    directory: Path,
    student_count: int,
    kind: ClassKind = "realistic",
    seed: int = 0,
    saves_outputs: bool = True,
) -> None:
    """Write `student_count` submissions of `assignment_id` of `course` to `directory`/submitted.

    With equal `kind` and `seed`, a smaller class is a prefix of a larger one.
    """
    students = list(islice(generate_students(course, assignment_id, kind, seed), student_count))
    if kind == "realistic" and saves_outputs and assignment_id != "ps1":
        experiments = run_experiments(assignment_id, [student.answers for student in students])
        for student, outputs in zip(students, experiments, strict=True):
            student.outputs = outputs
    solutions = read_solution_notebooks(course, assignment_id)
    for index, student in enumerate(students):
        for solution in solutions:
            path = directory / "submitted" / f"s{index:04}" / assignment_id / solution.path.name
            write_file(path, json.dumps(_create_notebook(solution, student, index, saves_outputs), indent=1).encode())


def generate_students(course: Course, assignment_id: str, kind: ClassKind, seed: int) -> Iterator[Student]:
    """Return an endless iterator over the students of a class."""
    if kind == "simple":
        return _generate_simple_students(course, assignment_id)
    if assignment_id == "ps1":
        return _generate_ps1_students(course, Random(seed))
    return _generate_corpus_students(course, assignment_id, Random(seed))


def has_mistake(student_index: int) -> bool:
    return student_index % 4 == 3


def _generate_simple_students(course: Course, assignment_id: str) -> Iterator[Student]:
    reference_answers = read_reference_answers(course, assignment_id)
    profiles = PS1_PROFILES if assignment_id == "ps1" else load_sample_class(course, assignment_id).values()
    mistakes = [profile["edits"] for profile in profiles if "edits" in profile and "habit" not in profile]
    for index in count():
        edits = mistakes[index // 4 % len(mistakes)] if has_mistake(index) else {}
        yield Student({name: apply_edits(text, edits.get(name, [])) for name, text in reference_answers.items()})


def _generate_ps1_students(course: Course, random: Random) -> Iterator[Student]:
    """The corpus has no answers to ps1, so its realistic class is the simple one, with own cells and distinct code."""
    for index, student in enumerate(_generate_simple_students(course, "ps1")):
        student.answers["problem1:squares"] += f"\n\n\nSTUDENT_NUMBER = {index}"
        if not has_mistake(index):
            student.own_cells = _draw_own_cells(execute_own_cells("ps1"), random)
        yield student


def _generate_corpus_students(course: Course, assignment_id: str, random: Random) -> Iterator[Student]:
    reference_answers = read_reference_answers(course, assignment_id)
    corpus = {exercise_id: load_answers(name, exercise_id) for name, exercise_id in EXERCISES if name == assignment_id}
    used_combinations: set[tuple[str, ...]] = set()
    while True:
        wrong_id = random.choice(list(corpus)) if has_mistake(len(used_combinations)) else None
        answers = {}
        for exercise_id, entries in corpus.items():
            candidates = [entry.code for entry in entries if entry.right == (exercise_id != wrong_id)]
            answers[f"{exercise_id}_answer"] = random.choice(candidates).strip()
        if tuple(answers.values()) in used_combinations:
            continue
        used_combinations.add(tuple(answers.values()))
        # The saved output of a cell that calls the wrong answer would not be genuine.
        pool = [cell for cell in execute_own_cells(assignment_id) if cell.below != wrong_id]
        yield Student(reference_answers | answers, _draw_own_cells(pool, random))


def _draw_own_cells(pool: list[OwnCell], random: Random) -> list[OwnCell]:
    return random.sample(pool, random.randint(1, 3)) if random.random() < 0.5 else []


def _create_notebook(solution: SolutionNotebook, student: Student, index: int, saves_outputs: bool) -> dict[str, Any]:
    """Return the JSON of `solution` with the work of `student`. `index` makes the text of each answer unique."""
    cells = []
    for cell in solution.cells:
        cells.append(dict(cell.raw))
        if cell.id in student.answers:
            cells[-1]["source"] = f"{student.answers[cell.id]}\n\n# Student {index}"
        if cell.id in student.outputs:
            cells[-1]["outputs"] = student.outputs[cell.id]
        cells += [own_cell.raw for own_cell in student.own_cells if own_cell.below == cell.id]
    execution_counts = count(1)
    for cell_index, raw in enumerate(cells):
        if raw["cell_type"] == "code" and saves_outputs:
            cells[cell_index] = raw | {"execution_count": next(execution_counts)}
        elif raw["cell_type"] == "code":
            cells[cell_index] = raw | {"execution_count": None, "outputs": []}
    return solution.fields | {"cells": cells}


@click.command()
@click.argument("assignment")
@click.argument("directory", type=click.Path(path_type=Path))
@click.option("--students", default=200, show_default=True)
@KIND_OPTION
@click.option("--seed", default=0, show_default=True)
@click.option("--outputs/--no-outputs", default=True, help="Whether the notebooks have saved outputs.")
def main(assignment: str, directory: Path, students: int, kind: ClassKind, seed: int, outputs: bool) -> None:
    """Create a course in the new DIRECTORY with submissions of ASSIGNMENT, for profiling `proxlab grade`."""
    course = copy_built_course(directory, assignment)
    write_submissions(course, assignment, directory, students, kind, seed, outputs)


if __name__ == "__main__":
    main()
