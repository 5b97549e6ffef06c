"""Let the worker interrupt a statement, as Jupyter's stop button would. A child that does not stop is killed."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from proxlab.sandbox.messages import TIMEOUT_SIGNAL


class TimeoutInterrupt(KeyboardInterrupt):
    """Raised in student code that has exceeded its timeout."""


class Alarm:
    """Calls `on_interrupt` and raises TimeoutInterrupt when TIMEOUT_SIGNAL arrives while it is armed."""

    def __init__(self, on_interrupt: Callable[[], None]) -> None:
        self.on_interrupt = on_interrupt
        self.is_armed = False
        self.thread_count = 0

    def install_handler(self) -> None:
        signal.signal(TIMEOUT_SIGNAL, self._handle_signal)

    @contextmanager
    def set_armed(self, is_armed: bool = True) -> Iterator[None]:
        """Arm or disarm the alarm within the block, according to `is_armed`."""
        was_armed, self.is_armed = self.is_armed, is_armed
        self.thread_count = threading.active_count()
        try:
            yield
        finally:
            self.is_armed = was_armed

    def _handle_signal(self, *_: object) -> None:
        """Interrupt the statement, unless it started threads.

        Those would keep running and use the time of later statements, so the process must be killed instead.
        """
        if self.is_armed and threading.active_count() <= self.thread_count:
            self.on_interrupt()
            raise TimeoutInterrupt
