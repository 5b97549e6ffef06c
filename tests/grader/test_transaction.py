"""Tests that a failed or killed transaction leaves every file as it was."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from proxlab.filesystem import write_tree
from proxlab.transaction import JOURNAL_PATH, recover_transaction, write_transaction
from tests.tools import ENVIRONMENT, wait_until

WRITES = {"a/changed": b"new", "b/c/added": b"new", "b/added": b"new", "d/deleted": None}
KILLED_SCRIPT = f"""
import os, pathlib, signal, sys
from unittest.mock import patch
from proxlab import transaction

def kill_before_commit(event, arguments):
    if event == "os.rename" and "committed" in str(arguments[1]):
        os.killpg(0, signal.SIGKILL)

sys.addaudithook(kill_before_commit)
root = pathlib.Path.cwd()
if sys.argv[1] == "without watchdog":
    patch("subprocess.Popen").start()
transaction.write_transaction(root, {{root / name: content for name, content in {WRITES}.items()}})
"""


def read_state(root):
    paths = [path for path in root.rglob("*") if path.name != "lock"]
    return {path.relative_to(root).as_posix(): path.is_file() and path.read_bytes() for path in paths}


def run_killed_transaction(root, mode):
    command = [sys.executable, "-c", KILLED_SCRIPT, mode]
    assert subprocess.run(command, cwd=root, env=ENVIRONMENT, start_new_session=True).returncode == -signal.SIGKILL


@pytest.fixture
def root(tmp_path):
    write_tree(tmp_path, {"a/changed": b"old", "d/deleted": b"old", ".proxlab/lock": b""})
    return tmp_path


def test_success_leaves_no_temporary_file(root):
    write_transaction(root, {root / name: content for name, content in WRITES.items()})
    directories = dict.fromkeys([".proxlab", "a", "b", "b/c"], False)
    assert read_state(root) == directories | {name: content for name, content in WRITES.items() if content}


@pytest.mark.parametrize(("function_name", "call_count"), [("fsync", 4), ("replace", 7)])
def test_full_disk_at_any_step_changes_nothing(root, monkeypatch, function_name, call_count):
    expected, function = read_state(root), getattr(os, function_name)
    for failing_index in range(call_count):
        failures = iter([*[False] * failing_index, True])

        def fail_once(*arguments, failures=failures):
            if next(failures, False):
                raise OSError(errno.ENOSPC, "No space left on device")
            return function(*arguments)

        monkeypatch.setattr(os, function_name, fail_once)
        with pytest.raises(OSError, match="No space"):
            write_transaction(root, {root / name: content for name, content in WRITES.items()})
        assert read_state(root) == expected


def test_watchdog_rolls_back_after_kill(root):
    expected = read_state(root)
    run_killed_transaction(root, "with watchdog")
    wait_until(lambda: not (root / JOURNAL_PATH).exists())
    assert read_state(root) == expected


def test_recovery_after_power_failure_keeps_later_edits(root):
    expected = read_state(root) | {"a/changed": b"edited"}
    run_killed_transaction(root, "without watchdog")
    (root / "a/changed").write_bytes(b"edited")
    assert recover_transaction(root)
    assert read_state(root) == expected
