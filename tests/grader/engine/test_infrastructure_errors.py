"""Tests that infrastructure errors change no score, are never stored, and are reported in one line."""

import os
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from tests.conftest import require_capability
from tests.tools import (
    ENVIRONMENT,
    SCRIPTS,
    create_notebook,
    export_grades,
    get_error_line,
    get_scores,
    grade_class,
    read_auto_scores,
    read_feedback_page,
    run_program,
    write_submission,
)

pytestmark = pytest.mark.slow
FULL_SCORES = {"shrink": 10, "twice": 5}
SLEEPING_ANSWER = "def twice(v):\n    import time\n    open('waiting', 'w')\n    time.sleep(0.7)\n    return 2 * v"


def grade_with_signals(
    toy, scratch_directory, max_signals, signal_number=signal.SIGKILL, signals_parent=False, **options
):
    """Grade, sending `signal_number` to the first `max_signals` sandboxes that reach the student's function.

    Only descendants of this test's process are signalled.
    """
    scratch_directory.mkdir(exist_ok=True)
    signalled = set()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(grade_class, toy, "toy", "--force", env={"TMPDIR": str(scratch_directory)}, **options)
        while not wait([future], timeout=0.05).done:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    directory = Path(process.cwd())
                    is_waiting = directory.is_relative_to(scratch_directory) and (directory / "waiting").exists()
                    if is_waiting and process not in signalled and len(signalled) < max_signals:
                        signalled.add(process)
                        (process.parent() if signals_parent else process).send_signal(signal_number)
    assert signalled
    return future.result()["s1"]


def test_externally_killed_child_does_not_change_score(toy, tmp_path, confinement):
    write_submission(
        toy, "toy", "s1", create_notebook(toy, "toy", twice_answer=SLEEPING_ANSWER, plot="", why="YOUR ANSWER HERE")
    )
    for options in ({}, {"signal_number": signal.SIGINT}, {"signals_parent": True}):
        entry = grade_with_signals(toy, tmp_path / "scratch", max_signals=1, **options)
        assert (get_scores(entry), entry["notes"]) == (FULL_SCORES, [])

    entry = grade_with_signals(toy, tmp_path / "scratch", max_signals=99, ok=False)
    assert (entry["status"], "ended from outside" in entry["notes"][0]) == ("error", True)
    assert export_grades(toy, "toy")["s1"]["total"] == "15"


def run_with_small_disk(toy, directory, script):
    """Run the shell `script` in a private mount namespace, with a 2 MB file system at `directory`."""
    unshare_command = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    require_capability(subprocess.run(["/usr/bin/env", *unshare_command, "true"]).returncode == 0, "mount namespaces")
    directory.mkdir(exist_ok=True)
    command = [*unshare_command, f'mount -t tmpfs -o size=2m none "$0" && {script}', directory]
    env = ENVIRONMENT | {"PATH": f"{SCRIPTS}:{os.defpath}"}
    return subprocess.run(command, cwd=toy, env=env, capture_output=True, text=True)


def test_full_disk_is_reported_and_stores_no_score(toy, tmp_path):
    caching_answer = "np.save('table', np.full(10**6, 2))\nK = np.load('table.npy')[0]\ndef twice(v):\n    return K * v"
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy", twice_answer=caching_answer, plot=""))
    result = run_with_small_disk(toy, tmp_path / "scratch", 'TMPDIR="$0" proxlab grade toy')
    assert (result.returncode, "is full" in result.stdout, read_auto_scores(toy, "toy")) == (1, True, {})

    result = run_with_small_disk(
        toy, toy / "feedback", '{ cat /dev/zero > "$0/full"; } 2> /dev/null; proxlab grade toy'
    )
    [line] = result.stderr.splitlines()
    assert "No space left on device" in line
    assert get_scores(grade_class(toy, "toy")["s1"]) == FULL_SCORES


def test_unwritable_directory_does_not_stop_batch(toy):
    for student_id in ("s1", "s2", "s3"):
        write_submission(toy, "toy", student_id, create_notebook(toy, "toy"))
    (toy / "feedback").mkdir()
    (toy / "feedback/s1").write_text("a file in place of the directory")
    (toy / "submitted/s2").chmod(0)
    user_prefix = ["unshare", "--map-user=4242", "--map-group=4242"] if os.geteuid() == 0 else []
    result = subprocess.run(
        [*user_prefix, SCRIPTS / "proxlab", "grade", "toy"], cwd=toy, capture_output=True, text=True
    )
    (toy / "submitted/s2").chmod(0o755)
    [line] = result.stderr.splitlines()
    assert "The pages of s1 could not be written" in line
    assert "s2: The submitted directory could not be read" in result.stdout
    assert read_auto_scores(toy, "toy").keys() == {"s1", "s3"}
    assert "15 / 20" in read_feedback_page(toy, "toy", "s3")
    (toy / "feedback/s1").unlink()
    assert "1 graded now" in run_program(toy, "proxlab", "grade", "toy").output
    assert "15 / 20" in read_feedback_page(toy, "toy", "s1")


@pytest.mark.parametrize("command", [["grade", "toy"], ["export", "toy", "-o", "grades.csv"]])
def test_locked_or_corrupt_gradebook_gives_one_line_error(toy, command):
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    with closing(sqlite3.connect(toy / "gradebook.db")) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert "database is locked. Close the program" in get_error_line(toy, *command)
    for damaged in ((toy / "gradebook.db").read_bytes()[:6000], b"not a database" * 99):
        (toy / "gradebook.db").write_bytes(damaged)
        assert "Restore it from a backup" in get_error_line(toy, *command)
        assert (toy / "gradebook.db").read_bytes() == damaged
