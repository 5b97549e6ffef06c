"""The `answer` fixture, through which a check declares its expectations. Checks run once for the whole class."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from proxlab.checking.call import Call
from proxlab.checking.candidate import Run
from proxlab.checking.comparison import are_close
from proxlab.checking.course_namespace import CourseNamespace
from proxlab.checking.expectation import Expectation, Relation
from proxlab.checking.mutant import Reference

Calls = Call | Iterable[Call]
RELATIONS: tuple[Relation, ...] = ("equals", "at_most", "at_least", "among", "differs_from")


@dataclass
class Plot:
    """A chart that a check requests: the `values` of a run of `call`."""

    title: str
    call: Call
    values: Callable[[Run], Any]


@dataclass(eq=False)
class Check:
    """The expectations and plots of one check function, with its weight and the check that it `needs`."""

    title: str
    points: float
    needs: Check | None
    expectations: list[Expectation] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    self_check_expectations: list[Expectation] = field(default_factory=list)  # which never cost points

    @property
    def all_expectations(self) -> list[Expectation]:
        return self.self_check_expectations + self.expectations

    @property
    def function(self) -> str:
        return self.expectations[0].call.function


class Answer:
    """Declares what a check expects of the student's answer. This is the type of the `answer` fixture.

    The methods only record expectations, which are evaluated later for each student. All calls in one check must use
    the same function.
    """

    def __init__(
        self,
        check: Check,
        earlier_checks: list[Check],
        namespace: CourseNamespace,
        get_reference: Callable[[str], Reference],
    ):
        self._check, self._earlier_checks, self._namespace, self._get_reference = (
            check,
            earlier_checks,
            namespace,
            get_reference,
        )

    def expect(
        self,
        calls: Calls,
        *quantities: str,
        rtol: float = 1e-6,
        atol: float = 0,
        hint: str | None = None,
        graded: bool = True,
        **target: Any,
    ) -> None:
        """Expect each of `quantities` to match the reference answer, or `target`, on each of `calls`. Return None.

        Args:
            calls: A `Call`, or an iterable of them.
            *quantities: Expressions in the call's arguments and results, such as `"history[-1]"`. They may use `np` and
                the lesson's names. The student sees them.
            rtol: Relative tolerance. An entry may differ by `atol + rtol * max(abs(expected))`, over the finite
                entries. Neither tolerance applies to `at_most` and `at_least`.
            atol: Absolute tolerance.
            hint: Text for the student, shown if this is the first expectation to fail and no listed mistake explains
                it.
            graded: False for an expectation that only the generated self-check tests, and that costs no points.
            **target: At most one of `equals`, `at_most`, `at_least`, `among` and `differs_from`. It is a value, or a
                function that computes one from the student's `Run`.

        Raises:
            TypeError: `quantities` is empty, `target` has an unknown keyword or more than one, or an argument of
                a call cannot be serialized.
            ValueError: A quantity is not a Python expression, or the check's calls use more than one function.
        """
        if not quantities or len(target) > 1 or not target.keys() <= set(RELATIONS):
            raise TypeError(f"expect takes calls, quantities, and at most one of {', '.join(RELATIONS)}.")
        relation: Relation = next((name for name in RELATIONS if name in target), "equals")
        measures = {quantity: self._namespace.compile_quantity(quantity) for quantity in quantities}
        for call in _to_call_list(calls):
            for quantity, measure in measures.items():
                get_expected = (
                    _to_run_function(target[relation]) if target else self._create_reference_target(call, measure)
                )
                expectation = Expectation(
                    call, quantity, measure, relation, get_expected, rtol, atol, hint, targets_reference=not target
                )
                (self._add_expectation if graded else self._check.self_check_expectations.append)(expectation)

    def raises(self, calls: Calls, error: type[BaseException], hint: str | None = None) -> None:
        """Expect each of `calls` to raise `error` or a subclass of it. Return None.

        Args:
            calls: A `Call`, or an iterable of them.
            error: The exception class, which is matched by name.
            hint: Text for the student, as in `expect`.

        Raises:
            ValueError: The check's calls use more than one function.
        """
        for call in _to_call_list(calls):
            self._add_expectation(
                Expectation(call, error.__name__, _to_run_function(None), "raises", _to_run_function(None), hint=hint)
            )

    def has_its_defaults(self, calls: Calls, quantity: str) -> None:
        """Expect the student's default values to be those of the reference answer. Return None.

        Args:
            calls: A `Call`, or an iterable of them, that omits the arguments with defaults.
            quantity: An expression, as in `expect`. It must not change when the reference answer's defaults are passed
                explicitly.

        Raises:
            ValueError: `quantity` is not a Python expression, or the check's calls use more than one function.
        """
        measure = self._namespace.compile_quantity(quantity)

        def measure_with_defaults(run: Run) -> Any:
            reference = self._get_reference(run.call.function)
            if are_close(
                measure(run), expected := measure(reference.get_run(run.call)), 1e-9, 0
            ):  # avoids an expensive call
                return expected
            return measure(run.but(**reference.defaults | run.call.arguments))

        for call in _to_call_list(calls):
            self._add_expectation(
                Expectation(call, quantity, measure, "equals", measure_with_defaults, rule="defaults")
            )

    def keeps_its_arguments(self, calls: Calls) -> None:
        """Expect that no argument is modified, and that no result shares memory with an argument. Return None.

        Args:
            calls: A `Call`, or a non-empty iterable of them. The calls of the function's earlier checks are covered
                too, except those that are expected to raise.

        Raises:
            ValueError: The check's calls use more than one function.
        """
        call_list = _to_call_list(calls)
        earlier_expectations = [
            expectation
            for check in self._earlier_checks
            if check.function == call_list[0].function
            for expectation in check.expectations
        ]
        for call in dict.fromkeys(
            call_list + [expectation.call for expectation in earlier_expectations if expectation.relation != "raises"]
        ):
            self._add_expectation(
                Expectation(call, "", _find_modified_arguments, "equals", lambda run: [], rule="arguments")
            )

    def plot(self, title: str, call: Call, values: Callable[[Run], Iterable[float]]) -> None:
        """Add a chart of the student's and the reference answer's values to the feedback. Return None.

        The chart does not affect the score. It is omitted if `values` raises on the student's run.

        Args:
            title: The chart's title.
            call: The call to run on both answers.
            values: A function that takes a `Run` and returns positive numbers, one for each iteration.
        """
        self._check.plots.append(Plot(title, _to_call_list(call)[0], values))

    def _add_expectation(self, expectation: Expectation) -> None:
        self._check.expectations.append(expectation)
        if expectation.call.function != self._check.function:
            raise ValueError("A check is about one function.")

    def _create_reference_target(self, call: Call, measure: Callable[[Run], Any]) -> Callable[[Run], Any]:
        """Return a target that lazily computes and caches `measure` of the reference answer's run of `call`."""
        get_value = cache(lambda: measure(self._get_reference(call.function).get_run(call)))
        return lambda run: get_value()


def _to_call_list(calls: Calls) -> list[Call]:
    """Return `calls` as a list. Raise TypeError unless each is a `Call` whose arguments can be serialized."""
    call_list = list(calls) if isinstance(calls, Iterable) else [calls]
    for call in call_list:
        if not isinstance(call, Call):
            raise TypeError(f"Expected a Call or an iterable of them, got a {type(call).__name__}.")
        call.validate_arguments()
    return call_list


def _to_run_function(target: Any) -> Callable[[Run], Any]:
    return target if callable(target) else lambda run: target


def _find_modified_arguments(run: Run) -> list[str | None]:
    """Return the names of the arguments that `run` modified, followed by None if a result aliases an argument."""
    return [*(str(name)[:40] for name in run.outcome.modified), *[None] * bool(run.find_aliases())]
