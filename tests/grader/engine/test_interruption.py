"""Tests of grading that is interrupted or competes for the CPU."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from tests.tools import (
    ENVIRONMENT,
    SCRIPTS,
    configure_course,
    create_notebook,
    get_error_line,
    get_scores,
    grade_class,
    is_alive,
    read_auto_scores,
    wait_until,
    write_submission,
)

pytestmark = pytest.mark.slow
STUDENT_COUNT = 12


def start_grading(toy, scratch_directory):
    env = ENVIRONMENT | {"TMPDIR": str(scratch_directory)}
    command = [SCRIPTS / "proxlab", "grade", "toy", "--jobs", "2"]
    return psutil.Popen(command, cwd=toy, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_interrupted_run_cleans_up_and_next_run_completes(toy, tmp_path, signal_number):
    configure_course(toy, step_seconds=1000)
    (scratch_directory := tmp_path / "scratch").mkdir()
    write_submission(toy, "toy", "looping", create_notebook(toy, "toy", plot="while True: pass"))
    for index in range(STUDENT_COUNT):
        write_submission(toy, "toy", f"s{index}", create_notebook(toy, "toy"))

    grader = start_grading(toy, scratch_directory)
    try:
        wait_until(lambda: len(list(toy.glob("autograded/*/toy/toy.ipynb"))) >= 2)
        assert "already running" in get_error_line(toy, "grade", "toy")
        descendants = grader.children(recursive=True)
        grader.send_signal(signal_number)
        wait_until(lambda: not any(map(is_alive, [grader, *descendants])))
    finally:
        grader.kill() if is_alive(grader) else grader.wait()

    assert len(descendants) >= 4
    assert not list(scratch_directory.iterdir())
    assert sqlite3.connect(toy / "gradebook.db").execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert {entry["shrink"] for entry in read_auto_scores(toy, "toy").values()} == {10}
    assert all(json.loads(path.read_bytes())["cells"] for path in toy.glob("autograded/*/toy/*.ipynb"))

    write_submission(toy, "toy", "looping", create_notebook(toy, "toy"))
    assert [get_scores(entry)["shrink"] for entry in grade_class(toy, "toy").values()] == [10] * (STUDENT_COUNT + 1)
    assert len(list(toy.glob("feedback/*/toy/*"))) == len(list(toy.glob("autograded/*/toy/*"))) == STUDENT_COUNT + 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
@pytest.mark.parametrize("call", ["work()", "ThreadPoolExecutor(1).submit(work).result()"])
def test_cpu_contention_does_not_change_score(toy, call):
    """The answer needs 60% of the limit in CPU time, and gets a third of one core."""
    configure_course(toy, step_seconds=1)
    slow_answer = f"""import time
from concurrent.futures import ThreadPoolExecutor
def work():
    end = time.process_time() + 0.6
    while time.process_time() < end: pass
def twice(v):
    {call}
    return 2 * v"""
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy", twice_answer=slow_answer, plot=""))
    core = {min(os.sched_getaffinity(0))}
    affinity_options = {"preexec_fn": lambda: os.sched_setaffinity(0, core), "start_new_session": True}
    with ExitStack() as stack:
        for _ in range(2):
            load_process = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", "while True: pass"], **affinity_options)
            )
            stack.callback(load_process.kill)
        assert get_scores(grade_class(toy, "toy", **affinity_options)["s1"])["twice"] == 5
