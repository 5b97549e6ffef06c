"""Shared fixtures and configuration of the test suite."""

import os
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import settings

from proxlab.course.scaffold import copy_course
from proxlab.engine import executors, pool
from proxlab.sandbox import support
from tests import forked_workers
from tests import toy as toy_course
from tests.tools import ENVIRONMENT, ROOT, run_program

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_configure(config):
    """Pass `filterwarnings` on to subprocesses: startup/sitecustomize.py and proxlab.engine.worker apply them."""
    python_path = [str(ROOT / "tests/startup"), os.environ.get("PYTHONPATH")]
    variables = {
        "PROXLAB_WARNING_FILTERS": "\n".join(config.getini("filterwarnings")),
        "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
    }
    os.environ.update(variables)
    ENVIRONMENT.update(variables)


def pytest_collection_modifyitems(items):
    """Keep each file's tests in one xdist process, since they share fixtures. Split the longest file by assignment."""
    for item in items:
        group = item.path.relative_to(ROOT).as_posix()
        if item.path.name == "test_fairness.py" and "assignment_id" in item.fixturenames:
            group += ":" + item.callspec.params["assignment_id"]
        item.add_marker(pytest.mark.xdist_group(group))


def reset_course(original, directory):
    """Make `directory` a copy of `original`. Reusing one directory lets tests share a worker, which runs inside it."""
    for path in directory.glob("*"):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    return shutil.copytree(original, directory, dirs_exist_ok=True)


def require_capability(available, description):
    """Skip the test unless `available`. In CI, which must have every capability, fail instead."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This test needs {description}.")


def allow_unconfined(directory):
    """Disable the sandbox in `directory` if the system lacks support. The submissions are the project's own code."""
    if support.find_missing_support():
        with (directory / "nbgrader_config.py").open("a") as config:
            config.write("c.Proxlab.unconfined = True\n")


@pytest.fixture(scope="session")
def confinement():
    require_capability(not support.find_missing_support(), "Landlock and seccomp")


@pytest.fixture(scope="session")
def built_toy(tmp_path_factory):
    directory = tmp_path_factory.mktemp("toy")
    toy_course.write_course(directory)
    allow_unconfined(directory)
    run_program(directory, "proxlab", "build")
    return directory


@pytest.fixture(scope="session", autouse=True)
def keep_workers_warm():
    """Let commands that run in this process fork their grading workers and reuse idle ones, which saves seconds."""
    forked_workers.start_server()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "start_python", forked_workers.fork_worker)
        patch.setattr(pool, "MAX_OTHER_IDLE_WORKERS", 8)
        patch.setattr(
            executors, "pool", SimpleNamespace(interrupt_workers=pool.interrupt_workers, stop_idle_workers=lambda: None)
        )
        yield
    pool.stop_idle_workers()


@pytest.fixture(autouse=True)
def restore_plot_backend():
    """Undo the MPLBACKEND of a `CourseNamespace` in this process, which would stop a later test's kernel drawing."""
    yield
    os.environ.pop("MPLBACKEND", None)


@pytest.fixture
def toy(built_toy, tmp_path_factory):
    """Return the directory of a built course with the assignment `toy` and no submissions."""
    return reset_course(built_toy, tmp_path_factory.getbasetemp() / "course")


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """Return a copy of the shipped course, as in a fresh clone."""
    directory = tmp_path_factory.mktemp("course")
    copy_course(ROOT, directory)
    for step in ("release", "solutions"):
        shutil.copytree(ROOT / step, directory / step)
    allow_unconfined(directory)
    return directory


@pytest.fixture(scope="module")
def browser():
    """Yield a Chromium instance that resolves no host except 127.0.0.1."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require_capability(program, "Chromium on the path")
    with sync_playwright() as playwright:
        resolver_rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(
            executable_path=program, args=[resolver_rules, "--disable-quic"], env=ENVIRONMENT
        )
