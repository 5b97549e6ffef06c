"""Finds which of an answer's results the target of an expectation reads."""

from functools import cached_property
from typing import Any

from proxlab.checking.call import Call
from proxlab.checking.candidate import Candidate
from proxlab.checking.expectation import Expectation

Read = tuple[Call, str]  # a call and a quantity


class RepeatedCall(Call):
    """A call that is made a second time, and so shares no cached result with the first."""

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        return *Call(self.line, **self.arguments)._identity, "repeated"


class RecordingRun:
    """A proxy of the run of `call` on `candidate`, which adds each result that is read to `reads`."""

    def __init__(self, candidate: Candidate, call: Call, reads: list[Read]) -> None:
        self._candidate, self._call, self._reads = candidate, call, reads

    def __getattr__(self, name: str) -> Any:
        value = self._candidate.get_run(self._call).names[name]
        if name in self._call.callbacks:
            raise KeyError(name)
        return _record_read(value, self._call, name, self._reads) if name in self._call.results else value

    def but(self, **changes: Any) -> RecordingRun:
        return RecordingRun(self._candidate, self._call.but(**changes), self._reads)

    def again(self) -> RecordingRun:
        return RecordingRun(self._candidate, RepeatedCall(self._call.line, **self._call.arguments), self._reads)


class RecordingDict:
    """A proxy of the dict `items`, which is the `quantity` of `call`. It supports only subscripts."""

    def __init__(self, items: dict[Any, Any], call: Call, quantity: str, reads: list[Read]) -> None:
        self._items, self._call, self._quantity, self._reads = items, call, quantity, reads

    def __getitem__(self, key: Any) -> Any:
        return _record_read(self._items[key], self._call, f"{self._quantity}[{key!r}]", self._reads)


def find_target_reads(expectation: Expectation, reference: Candidate) -> tuple[list[Read], Any] | None:
    """Return what the target of `expectation` reads of `reference`, and its value. Return None if that is unknown."""
    reads: list[Read] = []
    try:
        value = expectation.target(RecordingRun(reference, expectation.call, reads))  # type: ignore[arg-type]
    except Exception:  # the target uses something that the proxies lack
        return None
    return None if isinstance(value, RecordingDict) else (list(dict.fromkeys(reads)), value)


def _record_read(value: Any, call: Call, quantity: str, reads: list[Read]) -> Any:
    if isinstance(value, dict):
        return RecordingDict(value, call, quantity, reads)
    reads.append((call, quantity))
    return value
