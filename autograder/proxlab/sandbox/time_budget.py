"""Account for a notebook's time. Each student step is charged once, and replays have a separate budget."""

import time
from collections.abc import Hashable

from proxlab.course.settings import Limits

MAX_HALVINGS = 4  # the limit on a step halves with each `notebook_seconds` used, and after this many nothing more runs
REPLAY_BUDGET_FACTOR = 6  # times `notebook_seconds`
START_SECONDS = 0.1  # for each new child, so that endless crashes use up the replays' time too
DEADLINE_DIVISOR = 40  # a step gets at most this fraction of the time to a deadline: a twentieth, on half a CPU
MIN_STEP_SECONDS = 0.05


class TimeBudget:
    """Tracks the time used against `limits` and the optional Unix time `deadline`."""

    def __init__(self, limits: Limits, deadline: float | None = None) -> None:
        self.limits, self.deadline = limits, deadline
        self.charged_steps: set[Hashable] = set()
        self.student_seconds = 0.0
        self.replay_seconds = 0.0

    @property
    def halving_count(self) -> int:
        return int(self.student_seconds / self.limits.notebook_seconds)

    @property
    def is_past_deadline(self) -> bool:
        return self.deadline is not None and time.time() >= self.deadline

    @property
    def is_exhausted(self) -> bool:
        return self.halving_count >= MAX_HALVINGS or self.is_past_deadline

    @property
    def is_replay_exhausted(self) -> bool:
        return self.replay_seconds > REPLAY_BUDGET_FACTOR * self.limits.notebook_seconds or self.is_past_deadline

    def cap_timeout(self, seconds: float) -> float:
        """Shorten the timeout `seconds` as the deadline nears, so that slow steps time out and fast ones still run."""
        if self.deadline is None:
            return seconds
        return min(seconds, max(round((self.deadline - time.time()) / DEADLINE_DIVISOR, 2), MIN_STEP_SECONDS))

    def is_free(self, step: Hashable, is_student_code: bool) -> bool:
        """Return whether `step` is charged to the replay budget instead of the student's."""
        return step in self.charged_steps or not is_student_code

    def get_timeout(self, step: Hashable, is_student_code: bool) -> float:
        """Return the timeout of `step` in seconds. It is doubled in a replay, so that timing noise cannot fail it."""
        if self.is_free(step, is_student_code):
            return 2 * self.limits.step_seconds
        return self.limits.step_seconds / 2.0**self.halving_count

    def charge_step(self, step: Hashable, is_student_code: bool, seconds: float) -> None:
        """Charge `seconds` for `step` to the student's budget or to the replay budget."""
        if self.is_free(step, is_student_code):
            self.replay_seconds += seconds
        else:
            self.student_seconds += seconds
        self.charged_steps.add(step)

    def may_begin(self, step: Hashable, is_student_code: bool) -> bool:
        """Return whether the budget that `step` is charged to has time left."""
        return not (self.is_replay_exhausted if self.is_free(step, is_student_code) else self.is_exhausted)

    def charge_start(self) -> None:
        self.replay_seconds += START_SECONDS
