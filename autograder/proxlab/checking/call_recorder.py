"""Records the calls to a function that a check passes to an answer."""

from collections.abc import Callable
from typing import Any
from unittest.mock import Mock


class CallRecorder:
    """Calls `function`, and has the attributes of a `Mock` that received the same calls.

    An answer may make thousands of calls, and a `Mock` takes longer to record one than most functions take to run.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._calls.append((args, kwargs))
        return self._function(*args, **kwargs)

    @property
    def call_count(self) -> int:
        return len(self._calls)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        mock = Mock(wraps=self._function, return_value=None)
        for args, kwargs in self._calls:
            mock(*args, **kwargs)
        return getattr(mock, name)
