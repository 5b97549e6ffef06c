"""Tests that the edits in lists of mistakes survive renamed locals and reformatting of the reference answer."""

import ast
import random
import subprocess
import tomllib
from functools import cache
from pathlib import Path

import pytest

from proxlab.checking import edits, mistakes
from proxlab.checking.course_namespace import extract_sources
from proxlab.checking.local_names import TokenizedAnswer
from proxlab.checking.mistakes import Mistake, MistakeList, list_mutations, read_mistake_lists
from proxlab.checking.source_tokens import remove_prose
from proxlab.course.answers import read_reference_answers
from proxlab.course.directory import Course
from proxlab.exceptions import UserError
from tests.tools import ROOT, SCRIPTS

NAME_ATTRIBUTES = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name"}
PATH = Path("checks/week1/solve.toml")
SOLVE = """def solve(A, b, n_iter):
    x, old = 0 * b, 1.0
    for _ in range(n_iter):
        residual = A @ x - b
        x = x - np.clip(residual, a_min=-old, a_max=old) / A.size
    return x
"""


@cache
def load_shipped_lists():
    """Return the source, the list of mistakes and its path for each shipped function, by name."""
    course, shipped = Course(ROOT), {}
    for assignment_id in course.assignment_ids:
        cells = read_reference_answers(course, assignment_id).values()
        sources = {name: source for cell in cells for name, source in extract_sources(cell).items()}
        for check_path in sorted((course.checks_directory / assignment_id).glob("test_*.py")):
            path = check_path.with_name(f"{check_path.stem.removeprefix('test_')}.toml")
            shipped |= {name: (sources[name], listed, path) for name, listed in read_mistake_lists(path).items()}
    return shipped


def rename_variables(source, names):
    """Return `source` with the variables renamed by `names`, in the format of `ast.unparse`."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        attribute = NAME_ATTRIBUTES.get(type(node))
        if attribute:
            setattr(node, attribute, names.get(getattr(node, attribute), getattr(node, attribute)))
    return ast.unparse(tree) + "\n"


def dump_program(source, local_names):
    """Return the nodes of `source` without docstrings, with `local_names` numbered in order of appearance."""
    tree, numbers = ast.parse(source), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
        elif (attribute := NAME_ATTRIBUTES.get(type(node))) and (name := getattr(node, attribute)) in local_names:
            setattr(node, attribute, numbers.setdefault(name, len(numbers)))
    return ast.dump(tree)


def list_programs(source, mistake_list, path):
    """Return the edit, the constant and the program of each mutant."""
    mutations = list_mutations(mistake_list, source, path)
    local_names = TokenizedAnswer(mutations[0].target.source).local_names
    return [
        (mutation.changes, mutation.constant, dump_program(mutation.target.apply_edit(mutation.changes), local_names))
        for mutation in mutations
    ]


@cache
def list_shipped_programs(function):
    return list_programs(*load_shipped_lists()[function])


def reformat_sources(sources, rng):
    """Return `sources` in a random style of Ruff's, with a comment after each line."""
    options = [f"line-length={rng.choice([30, 50, 200])}", f"indent-width={rng.choice([2, 3])}"]
    options += [f"format.quote-style='{rng.choice(['single', 'double'])}'"]
    command = [SCRIPTS / "ruff", "format", "--isolated", *(f"--config={option}" for option in options), "-"]
    formatted = subprocess.check_output(command, input="\n".join(sources), text=True)
    return list(extract_sources(formatted.replace("\n", "  # x = x_new\n")).values())


def create_list(*changes):
    return MistakeList([Mistake(says="Wrong.", costs=0.2, edits=[change]) for change in changes])


def test_shipped_mutants_are_the_plain_text_replacements():
    for source, mistake_list, path in load_shipped_lists().values():
        for mutation in list_mutations(mistake_list, source, path):
            expected = edits.apply_changes(source, mutation.changes, False)
            assert dump_program(mutation.target.apply_edit(mutation.changes), ()) == dump_program(expected, ())


def test_shipped_locals_are_current():
    answers = [TokenizedAnswer(remove_prose(source)) for source, *_ in load_shipped_lists().values()]
    expected = {
        answer.compute_fingerprint(): " ".join(answer.ordered_locals) for answer in answers if answer.local_names
    }
    path = Course(ROOT).checks_directory / mistakes.LOCAL_NAMES_FILE
    assert expected == tomllib.loads(path.read_text()), f"Set {path.name} to {expected}"


@pytest.mark.parametrize("seed", range(2))
def test_renamed_and_reformatted_references_have_equivalent_mutants(seed):
    rng, sources = random.Random(seed), []
    for source, *_ in load_shipped_lists().values():
        old_names = sorted(TokenizedAnswer(source).local_names)
        new_names = old_names + [f"{name}_renamed" for name in old_names] * (seed % 2)  # an even seed only swaps
        names = dict(zip(old_names, rng.sample(new_names, len(old_names)), strict=True))
        sources.append(rename_variables(source, names))
    for (function, (_, *listed)), source in zip(
        load_shipped_lists().items(), reformat_sources(sources, rng), strict=True
    ):
        assert list_programs(source, *listed) == list_shipped_programs(function), function


def test_renaming_is_inferred_without_the_shipped_names(monkeypatch):
    monkeypatch.setattr(mistakes, "LOCAL_NAMES_FILE", "absent.toml")
    source, *listed = load_shipped_lists()["ista_backtracking"]
    renamed = rename_variables(source, {"x_new": "candidate", "gradient": "g", "x": "L", "L": "x"})
    assert list_programs(renamed, *listed) == list_shipped_programs("ista_backtracking")


def test_renaming_covers_new_text_and_avoids_capture():
    mistake_list = create_list(
        {"residual = A @ x - b": "residual = A @ x"},
        {"start": "previous = 0", "return x": "return previous + residual", "end": "x = -x"},
    )
    renamed = rename_variables(SOLVE, {"x": "previous", "residual": "x"})
    assert list_programs(renamed, mistake_list, PATH) == list_programs(SOLVE, mistake_list, PATH)


def test_ambiguous_renaming_is_refused():
    source = "def solve(b):\n    low = b - 1\n    high = b + 1\n    return 2 * low + 2 * high\n"
    with pytest.raises(UserError, match="`x` is ambiguous: it may stand for `high` or `low`"):
        list_mutations(create_list({"2 * x": "x"}), source, PATH)


def test_error_names_every_edit_without_a_match():
    unmatched = ["A @ x + b", "A.length", "range(count)", "np.clip(residual, low="]
    mistake_list = create_list({"return x": "return b"}, *({old: "0"} for old in unmatched))
    with pytest.raises(UserError) as error:
        list_mutations(mistake_list, SOLVE, PATH)
    for old, line in zip(unmatched, str(error.value).split("\n"), strict=True):
        assert f"No code matches {old!r}. Change the edit" in line
