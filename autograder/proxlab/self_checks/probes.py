"""The data of a generated self-check, and its evaluation. This module runs in students' notebooks."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from proxlab.checking.comparison import has_diverged, is_sequence, satisfies_relation, to_numeric_array

QUANTA_PER_UNIT = 1e4
QUANTUM_OFFSET = 0.381966  # keeps round numbers away from the boundaries between quanta
PLAINTEXT_PREFIX = bytes(6)  # shows that a key was right


@dataclass
class Example:
    """A small call to an answer. All values are Python source."""

    function: str
    values: dict[str, str]  # the plain arguments, and the values that the callbacks use
    callbacks: dict[str, str]
    defaults: dict[str, str]  # the reference answer's, which a quantity may read
    code: str  # assigns the variable `result`
    shown_line: str
    result_names: list[str]
    template: str  # the structure of a right result, with zeros for its numbers
    keeps_tables: bool
    protected_arguments: list[str] = field(default_factory=list)  # those that must not be modified
    forbids_aliases: bool = False


@dataclass
class Probe:
    """A `relation` between a `quantity` of one example and a constant.

    It applies only while its `preconditions` hold, which are the indexes of other probes. Those have no `title`, and
    their own failure is no error.
    """

    example_index: int
    quantity: str
    relation: str
    expected: str  # Python source
    rtol: float
    atol: float
    scale: float  # of a right value
    title: str | None = None
    hint: str | None = None
    preconditions: list[int] = field(default_factory=list)
    is_relative: bool = False  # the target is not `expected`, but the answer's own value of the one precondition


@dataclass
class Match:
    """What a self-check learns about code that has a listed mistake."""

    sentence_index: int
    sentence_key: str
    probe_index: int  # of the failure to show
    expected: str  # its target for that code, as Python source
    failure_mask: int  # has a bit for each probe that the mistake fails
    is_distinctive: bool  # whether the key has so many digits that other code is unlikely to give it


@dataclass
class EncryptedMatch:
    """A `Match` whose key is the quantized values of the probes at `probe_indexes`, for code with the mistake."""

    probe_indexes: list[int]
    ciphertext: str

    def decrypt_match(self, run: ProbeRun) -> Match | None:
        """Return the match, or None unless the values of `run` are the key."""
        plaintext = decrypt_text(self.ciphertext, run.derive_key(self.probe_indexes))
        return Match(*json.loads(plaintext)) if plaintext else None


class ProbeRun:
    """The values of `probes` for one answer. `measure` returns a probe's value, or raises."""

    def __init__(self, probes: list[Probe], targets: list[Any], measure: Callable[[Probe], Any]) -> None:
        self.probes, self.targets = probes, list(targets)
        self.values: list[Any] = []
        self.holds: list[bool] = []
        with np.errstate(all="ignore"):
            for index, probe in enumerate(probes):
                if probe.is_relative:
                    self.targets[index] = self.values[probe.preconditions[0]]
                try:
                    value = measure(probe)
                    holds = satisfies_relation(probe.relation, value, self.targets[index], probe.rtol, probe.atol)
                except Exception as error:
                    value, holds = error, False
                self.values.append(value)
                self.holds.append(holds)
            self.signatures = [
                json.dumps(quantize_value(value, probe.scale)) for probe, value in zip(probes, self.values, strict=True)
            ]
        applicable_indexes = list(filter(self._is_applicable, range(len(probes))))
        self.failed_indexes = [index for index in applicable_indexes if not self.holds[index]]
        self.passed_indexes = [index for index in applicable_indexes if self.holds[index]]

    def _is_applicable(self, index: int) -> bool:
        """Return whether the probe at `index` has a known target, or a quantity that cannot be computed at all."""
        probe = self.probes[index]
        has_target = probe.is_relative or all(self.holds[other] for other in probe.preconditions)
        return bool(probe.title) and (has_target or isinstance(self.values[index], Exception))

    def derive_key(self, probe_indexes: list[int]) -> str:
        return json.dumps([[index, self.signatures[index]] for index in probe_indexes])


def quantize_value(value: Any, scale: float) -> Any:
    """Return JSON data that is equal for two values that differ only by rounding errors, relative to `scale`."""
    if isinstance(value, Exception):
        return "error"
    if has_diverged(value):
        return "diverged"
    numbers = to_numeric_array(value)
    if numbers is not None:
        components = np.stack([numbers.real, numbers.imag]) if numbers.dtype.kind == "c" else numbers
        return np.floor(np.arcsinh(components / scale) * QUANTA_PER_UNIT + QUANTUM_OFFSET).tolist()
    if isinstance(value, dict):
        return {str(key): quantize_value(value[key], scale) for key in sorted(value, key=str)}
    if is_sequence(value):
        return [quantize_value(item, scale) for item in value]
    return value if isinstance(value, str) else type(value).__name__


def encrypt_text(text: str, key: str) -> str:
    return base64.b64encode(_apply_keystream(PLAINTEXT_PREFIX + text.encode(), key)).decode()


def decrypt_text(ciphertext: str, key: str) -> str | None:
    """Return the text that `encrypt_text` was given, or None if `key` is another one."""
    plaintext = _apply_keystream(base64.b64decode(ciphertext), key)
    return plaintext.removeprefix(PLAINTEXT_PREFIX).decode() if plaintext.startswith(PLAINTEXT_PREFIX) else None


def _apply_keystream(content: bytes, key: str) -> bytes:
    keystream = hashlib.shake_256(key.encode()).digest(len(content))
    return (np.frombuffer(content, np.uint8) ^ np.frombuffer(keystream, np.uint8)).tobytes()
