"""Finds submissions whose answers equal those of another source, in time linear in their number.

Each equal answer is evidence, measured in bits: minus the base-2 logarithm of the chance that it is a coincidence. Each
answer in code that differs takes one bit away.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from proxlab.models import Fingerprint

FREE_TOKENS = 35  # an answer of at most this many tokens is no evidence
MIN_SOURCE_COUNT = 32  # a smaller class needs as much evidence as one of this size
MARGIN_BITS = 7  # beyond the bits that a search of all the sources uses up: a coincidence for 1 student in 128
MAX_WEIGHED_ANSWERS = 10  # of one source, which bounds the number of their subsets

AnswerKey = tuple[str, str]  # the name of an answer, and its digest


class Stub(NamedTuple):
    """The part of an answer that the release already gives."""

    token_count: int
    is_code: bool


class SourceKind(IntEnum):
    """Where answers come from. Of several equal sources, the lowest is named."""

    REFERENCE = 0
    EARLIER = 1
    STUDENT = 2


@dataclass(eq=False)
class AnswerSource:
    """The answers of a student, of an earlier year's student or of the reference."""

    kind: SourceKind
    name: str
    fingerprints: dict[str, Fingerprint]
    upload_id: object = None  # equal for the members of a group who share one upload

    @property
    def answer_keys(self) -> frozenset[AnswerKey]:
        return frozenset((name, fingerprint.digest) for name, fingerprint in self.fingerprints.items())


@dataclass
class CopyMatch:
    """The answers `answer_names` of `student` equal those of `original`, which is evidence of `bits`."""

    student: AnswerSource
    original: AnswerSource
    answer_names: list[str]
    bits: float


def find_copies(sources: list[AnswerSource], stubs: dict[str, Stub]) -> list[CopyMatch]:
    """Return the best match of each student among `sources` that is unlikely to be a coincidence, strongest first.

    `stubs` has an entry for the name of each answer. Two classmates are reported once.
    """
    sources = sorted(sources, key=lambda source: source.kind)
    weights = _weigh_answers(sources, stubs)
    threshold = math.log2(max(len(sources), MIN_SOURCE_COUNT)) + MARGIN_BITS
    code_names = {name for name, stub in stubs.items() if stub.is_code}
    first_holders: dict[tuple[AnswerKey, ...], AnswerSource] = {}
    matches = []
    for source in sources:
        shared_keys = sorted(
            (key for key in source.answer_keys if key in weights), key=lambda key: (-weights[key], key)
        )
        subsets = _list_sufficient_subsets(shared_keys[:MAX_WEIGHED_ANSWERS], weights, threshold)
        originals = dict.fromkeys(first_holders.setdefault(subset, source) for subset in subsets)
        candidates = []
        for original in originals:
            if original is not source and (source.upload_id is None or original.upload_id != source.upload_id):
                keys = source.answer_keys & original.answer_keys
                common_names = source.fingerprints.keys() & original.fingerprints.keys()
                differing_count = len((common_names & code_names) - {name for name, _ in keys})
                if (bits := sum(weights.get(key, 0) for key in keys) - differing_count) >= threshold:
                    candidates.append(CopyMatch(source, original, sorted(name for name, _ in keys), bits))
        if candidates and source.kind is SourceKind.STUDENT:
            matches.append(max(candidates, key=lambda match: (round(match.bits, 6), -match.original.kind)))
    return sorted(matches, key=lambda match: (-round(match.bits, 6), match.original.name, match.student.name))


def _weigh_answers(sources: list[AnswerSource], stubs: dict[str, Stub]) -> dict[AnswerKey, float]:
    """Return the bits of each answer that several of `sources` have. A short or common answer has few.

    An answer is common if it occurs in many contexts. Sources that share the same several answers are one context, so
    the published solution stays evidence however many students submit it. Evidence grows only with the square
    root of the length, since a long answer that follows a given recurrence leaves few choices.
    """
    holder_counts = Counter(key for source in sources for key in source.answer_keys)
    length_bits = {}
    for source in sources:
        for name in source.fingerprints.keys() & stubs.keys():  # a closed assignment may have older answers too
            fingerprint = source.fingerprints[name]
            length = fingerprint.size - stubs[name].token_count - FREE_TOKENS
            if length > 0 and holder_counts[name, fingerprint.digest] > 1:
                length_bits[name, fingerprint.digest] = math.sqrt(length)
    contexts = defaultdict[AnswerKey, set[object]](set)
    for source in sources:
        shared_keys = [key for key in source.answer_keys if key in length_bits]
        shared_code = frozenset(key for key in shared_keys if stubs[key[0]].is_code)
        for key in shared_keys:
            contexts[key].add(shared_code if len(shared_code) > 1 else source)
    weights = {}
    for key, bits in length_bits.items():
        other_count = len(contexts[key]) - 2  # besides the two that are compared
        rarity_bits = math.log2(max(len(sources), MIN_SOURCE_COUNT) / other_count) if other_count > 0 else math.inf
        weights[key] = min(bits, rarity_bits)
    return weights


def _list_sufficient_subsets(
    keys: list[AnswerKey], weights: dict[AnswerKey, float], missing_bits: float
) -> Iterator[tuple[AnswerKey, ...]]:
    """Yield the minimal subsets of `keys`, which are sorted by falling weight, that weigh at least `missing_bits`."""
    for index, key in enumerate(keys):
        if weights[key] >= missing_bits:
            yield (key,)
        else:
            for rest in _list_sufficient_subsets(keys[index + 1 :], weights, missing_bits - weights[key]):
                yield (key, *rest)
