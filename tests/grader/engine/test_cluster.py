"""Tests of grading on a local Dask cluster."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from tests.tools import (
    ENVIRONMENT,
    SCRIPTS,
    create_notebook,
    get_error_line,
    grade_class,
    is_alive,
    wait_until,
    write_submission,
)

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.mark.slow
def test_cluster_matches_local_scores_when_worker_is_killed(toy, tmp_path, confinement, monkeypatch):
    for index in range(16):
        answer = f"import time\ntime.sleep(0.3)\ndef shrink(v, lam):\n    return v / (1 + {index % 3} * lam)"
        write_submission(toy, "toy", f"s{index:02}", create_notebook(toy, "toy", shrink_answer=answer, plot=""))
    local_results = grade_class(shutil.copytree(toy, tmp_path / "local"), "toy")

    with ExitStack() as stack:

        def start_dask(*arguments):
            process = psutil.Popen(
                [SCRIPTS / "dask", *arguments, *LOOPBACK_OPTIONS],
                cwd=tmp_path,
                env=ENVIRONMENT,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(lambda: is_alive(process) and process.kill())
            return process

        start_dask("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        wait_until(lambda: "address" in "".join(path.read_text() for path in tmp_path.glob("scheduler.json")))
        address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
        workers = [start_dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        future = stack.enter_context(ThreadPoolExecutor()).submit(
            grade_class, toy, "toy", "--scheduler", address, env={}
        )
        wait_until(lambda: future.done() or all(len(worker.children(recursive=True)) >= 3 for worker in workers))
        orphans = workers[0].children(recursive=True)
        workers[0].kill()
        assert len(list(toy.glob("feedback/*"))) < 16
        assert future.result() == local_results
        wait_until(lambda: not any(map(is_alive, orphans + workers[1].children())))

        monkeypatch.setattr("proxlab.engine.executors.WORKER_TIMEOUT", 1)
        future = ThreadPoolExecutor().submit(get_error_line, toy, "grade", "toy", "--force", "--scheduler", address)
        wait_until(lambda: future.done() or workers[1].children())
        workers[1].kill()
        assert "has no workers" in future.result()

    assert "No Dask scheduler answers" in get_error_line(
        toy, "grade", "toy", "--force", "--scheduler", "nothing://here"
    )
