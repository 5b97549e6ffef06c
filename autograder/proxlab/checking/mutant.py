"""The reference answer to one function, with or without mutations."""

import ast
import inspect
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from proxlab.cell_parser import find_definitions
from proxlab.checking.call import RESULT_VARIABLE, Call
from proxlab.checking.candidate import CallError, CallOutcome, Candidate
from proxlab.checking.course_namespace import CourseNamespace, IterationLimitExceeded
from proxlab.checking.edits import EditTarget, apply_changes
from proxlab.checking.mistakes import Mutation
from proxlab.checking.tables import contains_table
from proxlab.exceptions import InfrastructureError, UserError
from proxlab.sandbox.random_state import seed_global_generators
from proxlab.sandbox.serializer import deserialize, find_aliased_paths, serialize

CACHE_SIZE = 3000  # mutants, with their results, which serve the whole class
EXTRA_ITERATIONS = 2000  # a mutant may loop ten times as often as the reference, and this many times more


class Mutant(Candidate):
    """The reference answer with mutations applied, which runs in the worker."""

    reference: Reference

    def __init__(self, reference: Reference, mutations: tuple[Mutation, ...], student: Candidate | None = None) -> None:
        """Apply `mutations` to `reference`. A mutation with `read` takes its constant from `student`'s results."""
        super().__init__()
        self.reference, self.mutations, self.student = reference, mutations, student
        self.defaults = reference.defaults
        self.source = reference.apply_mutations(mutations)

    def clone(self, restart: bool = False) -> Mutant:
        clone = Mutant(self.reference, self.mutations, self.student)
        clone.repeat_count = self.repeat_count + 1 + restart
        return clone

    def _execute_call(self, call: Call) -> CallOutcome:
        if self.source is None:
            raise CallError("undefined", "The edits exclude each other.")
        max_iterations = 10 * self.reference.measure_cost(call) + EXTRA_ITERATIONS
        try:
            constants = {
                f"C{index}": self._get_constant(mutation, call) for index, mutation in enumerate(self.mutations)
            }
        except InfrastructureError, UserError:
            raise
        except Exception:
            raise CallError("incomplete", "The constant cannot be read off the student's result.") from None
        return self._run_source(call, constants, max_iterations)

    def _run_source(self, call: Call, constants: dict[str, Any], max_iterations: float) -> CallOutcome:
        """Run `call` on the mutated source with `constants`. Raise `CallError` on an error or past `max_iterations`."""
        assert self.source
        namespace = self.reference.namespace
        callbacks = namespace.wrap_callbacks(call.callbacks)
        arguments = deserialize(call.serialized_arguments, exact=True)[1]
        names = arguments | callbacks | constants
        seed_global_generators(self.compute_global_seed(call))
        try:
            scope = namespace.run_sources(self.source, call.code, names=names, max_iterations=max_iterations)
            value = scope[RESULT_VARIABLE]
            aliased_paths = [] if self.mutations else find_aliased_paths(value, list(arguments.values()))
            return CallOutcome(deserialize(serialize(value, tables=True)), [], aliased_paths, callbacks)
        except IterationLimitExceeded:
            raise CallError("endless", f"{call.function} did not finish.") from None
        except Exception as error:
            class_names = [error_class.__name__ for error_class in type(error).__mro__]
            raise CallError("raised", f"{call.function} raised {error!r}", class_names) from None

    def _get_constant(self, mutation: Mutation, call: Call) -> Any:
        if mutation.entry.read and self.student:
            return self.reference.namespace.compile_quantity(mutation.entry.read)(self.student.get_run(call))
        return mutation.constant


class Reference(Mutant):
    """The unmodified reference answer to `function`, with a cache of its mutants."""

    def __init__(self, namespace: CourseNamespace, function: str) -> None:
        if function not in namespace.sources:
            raise UserError(
                f"A check uses '{function}', which no answer cell of the last build defines. Run `proxlab build`."
            )
        self.namespace, self.function = namespace, function
        source = namespace.sources[function]
        self.is_function = isinstance(find_definitions(source).get(function), ast.FunctionDef)
        try:
            self.value = namespace.run_sources(source, names={})[function]
        except Exception as error:
            raise UserError(f"The reference answer to '{function}' fails with {error!r}.") from None
        self.parameters = dict(inspect.signature(self.value).parameters) if function in find_definitions(source) else {}
        self.defaults = {
            name: parameter.default
            for name, parameter in self.parameters.items()
            if parameter.default is not parameter.empty
        }
        self.iteration_counts: dict[Call, int] = {}
        self.returns_table = lru_cache(maxsize=CACHE_SIZE)(self._returns_table)
        self._get_cached_mutant = lru_cache(maxsize=CACHE_SIZE)(lambda mutations: Mutant(self, mutations))
        super().__init__(self, ())

    def get_mutant(self, mutations: tuple[Mutation, ...], student: Candidate | None = None) -> Mutant:
        """Return the mutant for `mutations`. It is cached unless it reads a constant from `student`'s results."""
        if student and any(mutation.entry.read for mutation in mutations):
            return Mutant(self, mutations, student)
        return self._get_cached_mutant(mutations) if mutations else self

    def apply_mutations(self, mutations: tuple[Mutation, ...]) -> str | None:
        """Return the source with `mutations` applied and their constants numbered, or None if one does not apply."""
        targets = (mutation.target for mutation in mutations if mutation.target)
        target = next(targets, None) or EditTarget(self.namespace.sources[self.function])
        source: str | None = target.source
        for index, mutation in enumerate(mutations):
            changes = tuple((old, re.sub(r"\bC\b", f"C{index}", new)) for old, new in mutation.changes)
            source = source and apply_changes(source, changes, target.is_normalized)
        return source

    def measure_cost(self, call: Call) -> float:
        """Return a machine-independent cost of `call`, from its loop iterations and the size of its arguments."""
        with suppress(CallError):
            self.get_outcome(call)
        return self.iteration_counts[call] + len(call.serialized_arguments) / 100

    def _returns_table(self, call: Call) -> bool:
        with suppress(CallError):
            return contains_table(self.get_outcome(call).value)
        return False

    def _execute_call(self, call: Call) -> CallOutcome:
        try:
            return self._run_source(call, {}, float("inf"))
        finally:
            self.iteration_counts[call] = self.namespace.iteration_count
