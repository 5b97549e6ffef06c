"""Substitutes for keyboard input, process pools and repeated timing in the sandbox. Each use is recorded."""

import builtins
import concurrent.futures
import multiprocessing.context
import re
from multiprocessing.pool import ThreadPool
from typing import Any

from proxlab.sandbox.child.substitutions import SubstitutionTracker

TIMEIT_OPTIONS = re.compile(r"(\s*-[a-z]+ *\d*(?=\s|$))*")
MAX_EMPTY_REPLIES = 100  # ends a loop that waits for a particular reply
USES_PROCESSES = "uses a process pool, which grading runs as threads"


class StandIns:
    """Provides the substitutes, and records their use in `substitutions`."""

    def __init__(self, substitutions: SubstitutionTracker) -> None:
        self.substitutions = substitutions
        self.saved_stdout = ""  # the rest of the running cell's saved output
        self.empty_reply_count = 0

    def install(self) -> None:
        """Replace `input` and the process pools of the standard library."""
        builtins.input = self.read_input
        vars(concurrent.futures)["ProcessPoolExecutor"] = self.create_executor
        vars(multiprocessing)["Pool"] = self.create_pool
        multiprocessing.context.BaseContext.Pool = self.create_pool  # type: ignore[method-assign, assignment]

    def read_input(self, prompt: object = "") -> str:
        """Return what the student typed at `prompt`, which Jupyter saves as output after it, or else ""."""
        self.substitutions.record("reads from the keyboard")
        _, _, after_prompt = self.saved_stdout.partition(str(prompt)) if prompt else ("", "", self.saved_stdout)
        self.empty_reply_count += not after_prompt
        if self.empty_reply_count > MAX_EMPTY_REPLIES:
            raise EOFError("grading has no keyboard")
        reply, _, self.saved_stdout = after_prompt.partition("\n")
        print(prompt, reply.removeprefix(" "))
        return reply.removeprefix(" ")  # JupyterLab puts a space between the prompt and the reply

    def create_pool(self, processes: int | None = None, *args: Any, **options: Any) -> ThreadPool:
        self.substitutions.record(USES_PROCESSES)
        return ThreadPool(1, options.get("initializer"), options.get("initargs", ()))

    def create_executor(
        self, max_workers: int | None = None, *args: Any, **options: Any
    ) -> concurrent.futures.Executor:
        self.substitutions.record(USES_PROCESSES)
        return concurrent.futures.ThreadPoolExecutor(1, "", options.get("initializer"), options.get("initargs", ()))

    def shorten_timeit(self, line: str) -> str:
        """Return the arguments `line` of %timeit with one loop, and with one repeat unless -o keeps the timings."""
        self.substitutions.record("is timed, which grading does without repeating it")
        match = TIMEIT_OPTIONS.match(line)
        assert match
        options, statement = re.sub(r"-n *\d+", "", match[0]), line[match.end() :]
        if not re.search(r"-q?o", options):
            options = "-r1 " + re.sub(r"-r *\d+", "", options)
        return f"-n1 {options} {statement.lstrip()}"
