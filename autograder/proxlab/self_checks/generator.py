"""Generates the data of an exercise's self-check: its probes, and its mistakes in encrypted form."""

import base64
import json
import math
import zlib
from collections import defaultdict
from dataclasses import asdict, astuple
from functools import cache

from proxlab.checking.call import Call
from proxlab.checking.comparison import are_close, contains_opaque, is_distinctive, is_zero
from proxlab.checking.exercise_checker import ExerciseChecker
from proxlab.checking.literals import format_literal
from proxlab.checking.mistakes import Mutation
from proxlab.checking.mutant import Mutant
from proxlab.filesystem import compute_digest
from proxlab.self_checks.execution import evaluate_literal
from proxlab.self_checks.probe_builder import MAX_ARGUMENT_NUMBERS, ProbeBuilder
from proxlab.self_checks.probes import QUANTA_PER_UNIT, EncryptedMatch, Match, Probe, ProbeRun, encrypt_text

SENTENCE_KEY_LENGTH = 12
WITNESS_COUNT = 2  # failures with many digits that a key includes, so that no other mistake matches it by chance
MAX_CHEAP_COST = 100  # of a call, in the units of `Reference.measure_cost`


class SkippedCall(Exception):
    """The value of a probe whose call was too expensive to make."""


def generate_payload(checker: ExerciseChecker, reseeded_checker: ExerciseChecker, has_hints: bool) -> str:
    """Return the compressed self-check of the exercise of `checker`.

    A seeded call can have short numbers too, so it discloses only calls that `reseeded_checker` also has.
    """
    public_calls = _list_small_calls(checker) & _list_small_calls(reseeded_checker)
    data = []
    for function, checks in checker.group_checks_by_function().items():
        builder = ProbeBuilder(checks, checker.get_reference(function), public_calls, has_hints)
        encryptor = MistakeEncryptor(builder)
        if has_hints:
            encryptor.encrypt_mistakes(checker.list_all_mutations(function))
        data.append(
            {
                "examples": list(builder.examples.values()),
                "forbidden_names": [
                    name for mistake in checker.get_mistake_list(function).mistake for name in mistake.forbids
                ],
                "probes": builder.probes,
                "matches": encryptor.matches,
                "sentences": list(encryptor.sentences.values()),
            }
        )
    return compress_text(json.dumps(data, default=asdict))


def _list_small_calls(checker: ExerciseChecker) -> set[Call]:
    calls = {expectation.call for check in checker.checks for expectation in check.all_expectations}
    return {call for call in calls if call.can_be_shown(MAX_ARGUMENT_NUMBERS)}


def compress_text(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode()


class MistakeEncryptor:
    """Runs mutants on the probes of `builder`, and encrypts each one's sentence with values that only it produces."""

    def __init__(self, builder: ProbeBuilder) -> None:
        self.builder, self.calls = builder, list(builder.examples)
        self.targets = [evaluate_literal(probe.expected) for probe in builder.probes]
        self.compile_quantity = cache(builder.reference.namespace.compile_quantity)
        self.matches: list[EncryptedMatch] = []
        self.sentences: dict[str, str] = {}  # the ciphertext of each

    def encrypt_mistakes(self, mutations: list[Mutation]) -> None:
        """Add the mistakes of `mutations` that can be told apart, on the reference and on each right alternative.

        A mutation that reads its constant from the student's results has no values that could be a key.
        """
        reference = self.builder.reference
        alternatives = {(mutation.entry, mutation.changes): mutation for mutation in reversed(mutations)}.values()
        bases = [(), *((mutation,) for mutation in alternatives if not mutation.mistake)]
        right_runs = [self._run_mutant(reference.get_mutant(base)) for base in bases]
        mutants = [
            (mutation.mistake.says, mutant, self._run_until_distinctive(mutant) if base else self._run_mutant(mutant))
            for base in bases
            for mutation in mutations
            if mutation.mistake
            and not mutation.entry.read
            and (mutant := reference.get_mutant((*base, mutation))).source
        ]
        matches_by_sentence = defaultdict[str, list[EncryptedMatch]](list)
        for sentence, mutant, run in mutants:
            if any(match.decrypt_match(run) for match in matches_by_sentence[sentence]):
                continue
            failed_indexes = self._find_failed_indexes(mutant, run)
            rival_runs = [other_run for other_sentence, _, other_run in mutants if other_sentence != sentence]
            if indexes := self._select_key_indexes(run, failed_indexes, right_runs, right_runs + rival_runs):
                expected = format_literal(self.builder.expectations[indexes[0]].observe(mutant).expected)
                failure_mask = sum(1 << index for index in failed_indexes)
                match = Match(
                    *self._add_sentence(sentence),
                    indexes[0],
                    expected,
                    failure_mask,
                    is_distinctive(run.values[indexes[0]]),
                )
                plaintext = json.dumps(astuple(match), separators=(",", ":"))
                self.matches.append(EncryptedMatch(indexes, encrypt_text(plaintext, run.derive_key(indexes))))
                matches_by_sentence[sentence].append(self.matches[-1])

    def _add_sentence(self, sentence: str) -> tuple[int, str]:
        """Encrypt `sentence`, and return its index and its key."""
        key = compute_digest(sentence)[:SENTENCE_KEY_LENGTH]
        self.sentences[sentence] = encrypt_text(sentence, key)
        return list(self.sentences).index(sentence), key

    def _find_failed_indexes(self, mutant: Mutant, run: ProbeRun) -> list[int]:
        """Return the probes whose expectations `mutant` fails with a result, whatever their preconditions."""
        observations = {
            index: expectation.observe(mutant)
            for index, expectation in self.builder.expectations.items()
            if not isinstance(run.values[index], Exception)
        }
        return [
            index
            for index, observation in observations.items()
            if not (observation.holds or observation.call_error or contains_opaque(observation.expected))
        ]

    def _run_until_distinctive(self, mutant: Mutant) -> ProbeRun:
        """Run `mutant` on the cheap calls, and on the others only if it has no distinctive failure by then."""
        run = self._run_mutant(mutant, MAX_CHEAP_COST)
        if any(is_distinctive(run.values[index]) for index in self._find_failed_indexes(mutant, run)):
            return run
        return self._run_mutant(mutant)

    def _run_mutant(self, mutant: Mutant, max_cost: float = math.inf) -> ProbeRun:
        """Return the values of `mutant`. That of a call which costs more than `max_cost` is a `SkippedCall`."""

        def measure(probe: Probe) -> object:
            call = self.calls[probe.example_index]
            if mutant.reference.measure_cost(call) > max_cost:
                raise SkippedCall
            return self.compile_quantity(probe.quantity)(mutant.get_run(call))

        return ProbeRun(self.builder.probes, self.targets, measure)

    def _select_key_indexes(
        self, run: ProbeRun, failed_indexes: list[int], right_runs: list[ProbeRun], rival_runs: list[ProbeRun]
    ) -> list[int]:
        """Return probes whose values tell `run` from `rival_runs`, starting with a failure. Return [] if none do.

        They include everything that the failed expectations read, so code with the same values fails too.
        """
        probes = self.builder.probes
        visible_indexes = [
            index
            for index in failed_indexes
            if not any(
                are_close(run.values[index], right_run.values[index], 0, 3 * probes[index].scale / QUANTA_PER_UNIT)
                for right_run in right_runs
            )
        ]
        witnesses = [index for index in visible_indexes if is_distinctive(run.values[index])][:WITNESS_COUNT]
        if not witnesses and not all(is_zero(run.values[index]) for index in visible_indexes):
            witnesses = visible_indexes  # round numbers agree by chance, so all of them must
        indexes = [*witnesses, *(index for witness in witnesses for index in probes[witness].preconditions)]
        if any(isinstance(run.values[index], SkippedCall) for index in indexes):
            return []
        while indexes:
            rival_runs = [rival for rival in rival_runs if not any(_differs(run, rival, index) for index in indexes)]
            if not rival_runs:
                break
            counts = [sum(_differs(run, rival, index) for rival in rival_runs) for index in range(len(probes))]
            indexes = [*indexes, counts.index(max(counts))] if any(counts) else []
        return list(dict.fromkeys(indexes))


def _differs(run: ProbeRun, rival: ProbeRun, index: int) -> bool:
    """Return whether `run` and `rival` are known to have different signatures for the probe at `index`."""
    if run.signatures[index] == rival.signatures[index]:
        return False
    return not (isinstance(run.values[index], SkippedCall) or isinstance(rival.values[index], SkippedCall))
