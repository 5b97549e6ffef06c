"""The corpus of model-written answers, correct and incorrect, and helpers that grade them in a real worker."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from proxlab.course.answers import apply_edits, read_reference_answers
from proxlab.course.directory import Course
from proxlab.engine.pool import grade_submission
from proxlab.engine.spec import GradingSpec
from proxlab.models import Cell, Submission
from proxlab.plain_values import SANDBOX_VARIABLE
from proxlab.sandbox import support

COURSE = Course(Path(__file__).parents[2])
ANSWERS_DIRECTORY = Path(__file__).parent / "answers"
NUMBER = re.compile(r"-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)")
EXERCISES = [(path.parent.name, path.stem) for path in sorted(ANSWERS_DIRECTORY.glob("*/*.toml"))]


@dataclass
class CorpusAnswer:
    """An entry of answers/ASSIGNMENT/EXERCISE.toml: `code`, or `edits` of the reference or of the answer `like`."""

    assignment_id: str
    exercise_id: str
    name: str
    code: str
    right: bool
    blind: bool = False  # written from the release alone
    diagnosis: str | None = None  # text that the feedback must give as the cause
    also: tuple[str, ...] = ()  # texts of further mistakes that it really has
    at_least: float | None = None  # the share of the points that it keeps: half, if it has one minor mistake
    at_most: float = 0.999
    marker: float | None = None  # the share that its author would give, written down before it was graded

    def __post_init__(self):
        if self.at_least is None:
            self.at_least = 0 if self.also or self.at_most < 0.999 else 0.5


@cache
def get_reference_source(assignment_id, exercise_id):
    return read_reference_answers(COURSE, assignment_id)[f"{exercise_id}_answer"]


@cache
def load_entries(assignment_id, exercise_id):
    return tomllib.loads((ANSWERS_DIRECTORY / assignment_id / f"{exercise_id}.toml").read_text("utf-8"))


def load_answers(assignment_id, exercise_id):
    """Return the reference answer and the corpus answers of `exercise_id`."""
    code = {"reference": get_reference_source(assignment_id, exercise_id)}
    answers = [CorpusAnswer(assignment_id, exercise_id, "reference", code["reference"], right=True)]
    for kind in ("right", "wrong"):
        for name, fields in load_entries(assignment_id, exercise_id)[kind].items():
            entry = dict(fields)
            base = entry.pop("code", None) or code[entry.pop("like", "reference")]
            code[name] = apply_edits(base, entry.pop("edits", []))
            answers.append(CorpusAnswer(assignment_id, exercise_id, name, code[name], right=kind == "right", **entry))
    return answers


@cache
def get_spec(assignment_id, seed=None):
    spec = GradingSpec.from_course(COURSE, COURSE.load_release(assignment_id), support.choose_course_isolation())
    return spec if seed is None else replace(spec, seed=seed)


def create_cells(assignment_id, exercise_id, code):
    """Return a cell for `code`, preceded by the reference answers of the other exercises that it calls."""
    called_ids = [
        other_id
        for name, other_id in EXERCISES
        if name == assignment_id and other_id != exercise_id and other_id in code
    ]
    sources = [*(get_reference_source(assignment_id, other_id) for other_id in called_ids), code]
    return [Cell("code", source, f"{exercise_id}_answer") for source in sources]


def grade_answer(spec, exercise_id, code):
    result = grade_submission(
        spec, Submission(create_cells(spec.assignment_id, exercise_id, code)), exercise_id=exercise_id
    )
    assert result.status == "graded", "\n".join(result.notes)
    return result.exercises[exercise_id]


def run_after_answer(answer, sources):
    """Run each of `sources` in its own cell below `answer`, and return the outputs of each."""
    answer_cells = create_cells(answer.assignment_id, answer.exercise_id, answer.code)
    notebook = [*answer_cells, *(Cell("code", source, answer.exercise_id) for source in sources)]
    return [
        cell.outputs
        for cell in grade_submission(get_spec(answer.assignment_id), Submission(notebook), exercise_id="").cells[
            len(answer_cells) :
        ]
    ]


def find_self_check_errors(answer):
    """Return the error and stderr texts of the self-check cell when it runs below `answer`, as outside the grader."""
    [self_check] = [cell for cell in COURSE.load_release(answer.assignment_id).cells if cell.id == answer.exercise_id]
    [_, outputs] = run_after_answer(answer, [f"del __import__('os').environ['{SANDBOX_VARIABLE}']", self_check.source])
    assert outputs
    return [output.text for output in outputs if output.kind in ("error", "stderr")]


def extract_numbers(text):
    return np.array(NUMBER.findall(re.sub(r"np\.\w+|dtype=\w+", "", text)), float)


def find_misleading_examples(answer, exercise_result):
    """Yield the examples in `exercise_result` that do not print their failure's expected and actual values."""
    failures = [deduction.failure for deduction in exercise_result.deductions if deduction.failure.example]
    failures = [failure for failure in failures if "time limit" not in failure.detail]  # it would run as long again
    for failure, outputs in zip(
        failures, run_after_answer(answer, [failure.example for failure in failures]), strict=True
    ):
        printed = "".join(output.text for output in outputs if output.kind == "stdout")
        errors = [output.text for output in outputs if output.kind == "error"]
        printed_match = re.search(r"^expected: (.*)\ngot: +((?:.*\n){1,12})\Z", printed, re.MULTILINE)
        detail_match = re.search(r": expected (.*), got (.*)\.$", failure.detail)
        if failure.detail.startswith("Given a right"):  # the notebook has the student's own
            is_shown = printed_match or errors
        elif exception_match := re.search(r"(?: raised|from your result:) (\w+)", failure.detail):
            is_shown = errors or exception_match[1] == "ValueError" and printed_match
        elif not printed_match or not detail_match:
            is_shown = printed_match and printed_match[1] != printed_match[2].strip()
        elif re.search(r"an? (list|array|dict)|'", detail_match[2]) or "does not always" in str(failure.mistake):
            is_shown = printed_match[1] == detail_match[1]
        else:
            actual, reported = extract_numbers(printed_match[2]), extract_numbers(detail_match[2])
            is_shown = printed_match[1] == detail_match[1] and actual.shape == reported.shape
            is_shown = is_shown and np.allclose(actual, reported, rtol=1e-6, atol=1e-8, equal_nan=True)
        if not is_shown:
            yield f"{failure.detail}\n{failure.example}\n{printed[-600:]}{errors}"


def list_causes(exercise_result):
    """Return the causes that `exercise_result` reports: exceptions, diagnosed mistakes and hints."""
    failures = [deduction.failure for deduction in exercise_result.deductions]
    exception_details = [failure.detail for failure in failures if " raised " in failure.detail]
    return exception_details + [text for failure in failures for text in (failure.mistake, failure.hint) if text]


def find_violation(answer, exercise_result):
    """Describe how `exercise_result` contradicts the expectations of `answer`, or return None."""
    share = round(exercise_result.score / exercise_result.max_score, 3)
    feedback = "\n\n".join(map(str, exercise_result.deductions))
    if answer.right:
        return f"a right answer earned {share:.0%}\n{feedback}" if share < 1 else None
    if not answer.at_least <= share <= answer.at_most:
        return f"earned {share:.0%}, not {answer.at_least:.0%} to {answer.at_most:.0%}\n{feedback}"
    if answer.diagnosis and not any(answer.diagnosis in cause for cause in list_causes(exercise_result)):
        return f"was not told {answer.diagnosis!r}\n{feedback}"
    expected = [answer.diagnosis, *answer.also]
    mistakes = [deduction.failure.mistake for deduction in exercise_result.deductions if deduction.failure.mistake]
    if false_mistakes := [mistake for mistake in mistakes if not any(text and text in mistake for text in expected)]:
        return f"was told of a mistake that it does not have: {false_mistakes}"
    return None
