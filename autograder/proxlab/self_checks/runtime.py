"""Runs a generated self-check, and reports to the student. This module runs in students' notebooks."""

from __future__ import annotations

import ast
import base64
import json
import os
import textwrap
import traceback
import zlib
from typing import Any

import numpy as np

from proxlab.checking.comparison import format_value, locate_difference
from proxlab.plain_values import SANDBOX_VARIABLE
from proxlab.self_checks.execution import (
    TIMEOUT_SECONDS,
    ExampleRun,
    evaluate_literal,
    limit_time,
    record_usage,
    suppress_output,
)
from proxlab.self_checks.probes import EncryptedMatch, Example, Match, Probe, ProbeRun, decrypt_text

MAX_CONTRADICTED_SHARE = 0.1  # of the probes that a mistake fails, which an answer with that mistake may pass
MAX_MISTAKE_COUNT = 3
LINE_WIDTH = 100
TARGET_PREFIXES = {"at_most": "at most ", "at_least": "at least ", "among": "one of ", "differs_from": "anything but "}


class SelfCheckError(AssertionError):
    """Raised when a self-check fails. Its message is the whole report."""

    def _render_traceback_(self) -> list[str]:
        """Make IPython show the report without the frames of this module."""
        return str(self).split("\n")


class SelfChecks:
    """The self-checks of the notebook whose globals are `namespace`. `payloads` has their data by exercise id."""

    def __init__(self, namespace: dict[str, Any], payloads: dict[str, str]) -> None:
        self.namespace, self.lesson, self.payloads = namespace, dict(namespace), payloads

    def run_self_check(self, exercise_id: str) -> None:
        """Try the answer to `exercise_id` on small examples. Raise SelfCheckError with a report if it is wrong."""
        if SANDBOX_VARIABLE in os.environ:
            return
        if os.environ.get("NBGRADER_EXECUTION") == "autograde":
            raise SelfCheckError("A self-check earns no points. Grade with the course's nbgrader_config.py.")
        if exercise_id not in self.payloads:
            return
        data = json.loads(zlib.decompress(base64.b64decode(self.payloads[exercise_id])))
        lesson = self.namespace | self.lesson | {"np": np}
        with suppress_output():
            reports = [_check_function(function_data, self.namespace, lesson) for function_data in data]
        if any(reports):
            raise SelfCheckError("\n\n".join(filter(None, reports))) from None
        example_count = sum(len(function_data["examples"]) for function_data in data)
        print(f"{exercise_id}: passed on {example_count} small inputs. The grader also tries other ones.")

    @staticmethod
    def self_check(what: str, got: Any, expected: Any, tol: float = 1e-6) -> None:
        """Print `got` beside `expected` under the title `what`. Raise SelfCheckError if they differ by over `tol`."""
        try:
            is_same = np.shape(got) == np.shape(expected) and np.allclose(got, expected, rtol=tol, atol=tol)
        except (TypeError, ValueError):
            is_same = got is None and expected is None
        report = f"{'ok   ' if is_same else 'WRONG'} {what}"
        for label, value in [("      expected: ", expected), ("      got:      ", got)]:
            try:
                report += f"\n{label}{np.array2string(np.asarray(value), separator=', ', prefix=label)}"
            except ValueError:  # parts of different lengths
                report += f"\n{label}{value}"
        if not is_same:
            raise SelfCheckError(report)
        print(report)


def _check_function(data: dict[str, Any], namespace: dict[str, Any], lesson: dict[str, Any]) -> str | None:
    """Return the report on the function that `data` describes, or None if it passes."""
    runs: list[ExampleRun] = []
    for example in (Example(**fields) for fields in data["examples"]):
        if example.function not in namespace:
            return f"{example.function} is not defined. Run its cell first."
        try:
            with limit_time(), record_usage([] if runs else data["forbidden_names"], namespace) as used_names:
                runs.append(ExampleRun(example, namespace, lesson))
        except TimeoutError:
            message = f"It was stopped after {TIMEOUT_SECONDS} seconds. Look for a loop that never ends."
            return _format_report(example, [message], [])
        if used_names:
            return f"{example.function} uses {min(used_names)}, which the notebook rules out for this exercise."
        if isinstance(runs[0].error, NotImplementedError):
            return f"{example.function} is not written yet: it raises NotImplementedError."

    def measure(probe: Probe) -> Any:
        run = runs[probe.example_index]
        if probe.relation == "among" and not probe.quantity:  # the probe of an expected exception
            return next(
                (kind.__name__ for kind in type(run.error).__mro__ if repr(kind.__name__) in probe.expected), ""
            )
        if run.error:
            raise run.error
        return eval(probe.quantity, {**lesson, **dict.fromkeys(run.example.result_names), **run.names})

    probes = [Probe(**fields) for fields in data["probes"]]
    probe_run = ProbeRun(probes, [evaluate_literal(probe.expected) for probe in probes], measure)
    matches = _find_matches([EncryptedMatch(**fields) for fields in data["matches"]], probe_run)
    if not matches:
        return _describe_failure(runs, probe_run)
    sentences = [decrypt_text(data["sentences"][match.sentence_index], match.sentence_key) for match in matches]
    index, target = matches[0].probe_index, evaluate_literal(matches[0].expected)
    return _format_report(
        runs[probes[index].example_index].example,
        [f"Likely mistake: {sentence}" for sentence in dict.fromkeys(sentences)],
        _format_difference(probes[index], probe_run.values[index], target),
    )


def _find_matches(encrypted_matches: list[EncryptedMatch], run: ProbeRun) -> list[Match]:
    """Return the matches that the values of `run` decrypt. Each explains a failure that the earlier ones do not."""
    candidates = [match for encrypted_match in encrypted_matches if (match := encrypted_match.decrypt_match(run))]
    passed_mask, failed_mask = (sum(1 << index for index in part) for part in (run.passed_indexes, run.failed_indexes))
    explained_mask, matches = 0, []
    for match in sorted(candidates, key=lambda match: (not match.is_distinctive, -match.failure_mask.bit_count())):
        contradiction_count = (match.failure_mask & passed_mask).bit_count()
        is_consistent = contradiction_count <= MAX_CONTRADICTED_SHARE * match.failure_mask.bit_count()
        is_complete = not failed_mask & ~(explained_mask | match.failure_mask)
        if is_consistent and (match.is_distinctive or is_complete) and match.failure_mask & ~explained_mask:
            matches.append(match)
            explained_mask |= match.failure_mask
    return matches[:MAX_MISTAKE_COUNT]


def _describe_failure(runs: list[ExampleRun], probe_run: ProbeRun) -> str | None:
    """Return a report on the first failure among `runs` and `probe_run`, or None if there is none."""
    if run := next((run for run in runs if run.form_error), None):
        return _format_report(run.example, [str(run.form_error)], [])
    if run := next((run for run in runs if run.usage_errors), None):
        return _format_report(run.example, run.usage_errors, [])
    if not probe_run.failed_indexes:
        return None
    index = probe_run.failed_indexes[0]
    probe = probe_run.probes[index]
    run = runs[probe.example_index]
    if run.error:
        return _format_report(run.example, [f"It raises {type(run.error).__name__}: {run.error}"], _locate_error(run))
    messages = [f"Not met: {probe.title}", *([f"Hint: {probe.hint}"] if probe.hint else [])]
    details = _format_difference(probe, probe_run.values[index], probe_run.targets[index])
    return _format_report(run.example, messages, details)


def _locate_error(run: ExampleRun) -> list[str]:
    """Return the lines of the notebook's functions through which the exception of `run` passed."""
    assert run.error
    frames = traceback.extract_tb(run.error.__traceback__)
    notebook_frames = [frame for frame in frames if frame.line and "site-packages" not in frame.filename]
    return [f"In {frame.name}, line {frame.lineno}: {frame.line}" for frame in notebook_frames[:3]]


def _format_difference(probe: Probe, actual: Any, expected: Any) -> list[str]:
    """Return lines that show the quantity of `probe`, or its wrong part, with the `expected` and `actual` values."""
    if not probe.quantity:
        return [f"expected: {expected[0]}", "got:      no exception"]
    if isinstance(actual, Exception):
        return [f"{probe.quantity} cannot be taken from your result: {type(actual).__name__}: {actual}"]
    quantity = probe.quantity
    if probe.relation == "equals":
        quantity, actual, expected = locate_difference(f"({quantity})", actual, expected, True, probe.rtol, probe.atol)
    digits = 17 if format_value(actual, 6) == format_value(expected, 6) else 6
    return [
        ast.unparse(ast.parse(quantity)),
        f"  expected: {TARGET_PREFIXES.get(probe.relation, '')}{format_value(expected, digits)}",
        f"  got:      {format_value(actual, digits)}",
    ]


def _format_report(example: Example, messages: list[str], details: list[str]) -> str:
    """Return `messages` as paragraphs, followed by the code of `example` and by `details`."""
    code = [f"{name} = {source}" for name, source in (example.values | example.callbacks).items()]
    paragraphs = [
        f"{example.function} is not right yet.",
        *(textwrap.fill(message, LINE_WIDTH) for message in messages),
        textwrap.indent("\n".join([*code, example.shown_line]), "    "),
        "\n".join(details),
    ]
    return "\n\n".join(filter(None, paragraphs))
