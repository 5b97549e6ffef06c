"""Tests of nbgrader's exchange between two Unix users, each with a private home directory and umask."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.tools import SCRIPTS, create_notebook, read_feedback_page, run_program

INSTRUCTOR, STUDENT = "daemon", "nobody"


@pytest.fixture
def shared_directory():
    """Yield a directory that other users can enter, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


def create_environment(directory):
    """Create a virtual environment with this one's packages in `directory`, and return its scripts directory.

    This environment's interpreter may be a link through root's home directory, which other users cannot enter.
    """
    subprocess.run([Path(sys.executable).resolve(), "-m", "venv", "--without-pip", directory], check=True)
    [site_packages] = directory.glob("lib/*/site-packages")
    (site_packages / "parent.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    for name in ("nbgrader", "proxlab"):
        script = Path(shutil.copy(SCRIPTS / name, directory / "bin"))
        script.write_text(f"#!{directory}/bin/python\n" + script.read_text().partition("\n")[2])
    return directory / "bin"


def create_user_options(user, home):
    """Give `home` to `user`, and return the options of `subprocess.run` that run a command as that user."""
    account = pwd.getpwnam(user)
    for path in [home, *home.rglob("*")]:
        os.chown(path, account.pw_uid, account.pw_gid)
    home.chmod(0o700)
    env = {"HOME": str(home), "USER": user, "LOGNAME": user}
    return {"user": user, "group": account.pw_gid, "extra_groups": [], "umask": 0o077, "env": env}


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can run commands as other users.")
def test_student_fetches_feedback_from_another_user(built_toy, shared_directory):
    course = shutil.copytree(built_toy, shared_directory / "instructor")
    home, exchange = shared_directory / "student", shared_directory / "exchange"
    home.mkdir()
    exchange.mkdir()
    exchange.chmod(0o777)
    for directory in (course, home):
        with (directory / "nbgrader_config.py").open("a") as config:
            config.write(f"c.Exchange.root = {str(exchange)!r}\nc.CourseDirectory.course_id = 'proxlab'\n")
    instructor_options, student_options = create_user_options(INSTRUCTOR, course), create_user_options(STUDENT, home)
    scripts = create_environment(shared_directory / "venv")
    nbgrader, proxlab = scripts / "nbgrader", scripts / "proxlab"

    run_program(course, nbgrader, "release_assignment", "toy", **instructor_options)
    run_program(home, nbgrader, "fetch_assignment", "toy", **student_options)
    (home / "toy/toy.ipynb").write_text(json.dumps(create_notebook(built_toy, "toy", why="The student's answer.")))
    run_program(home, nbgrader, "submit", "toy", **student_options)
    run_program(course, nbgrader, "collect", "toy", **instructor_options)
    run_program(course, proxlab, "grade", "toy", "--jobs", 1, "--json", "result.json", **instructor_options)
    [submission] = json.loads((course / "result.json").read_text())["submissions"]
    assert (submission["student"], submission["exercises"]["shrink"]["score"]) == (STUDENT, 10)
    run_program(course, nbgrader, "release_feedback", "toy", **instructor_options)
    run_program(home, nbgrader, "fetch_feedback", "toy", **student_options)

    [feedback_path] = home.glob("toy/feedback/*/toy.html")
    assert feedback_path.read_text() == read_feedback_page(course, "toy", STUDENT)
    for name in ("feedback", "inbound"):
        listing = subprocess.run(["/bin/ls", exchange / "proxlab" / name], capture_output=True, **student_options)
        assert b"Permission denied" in listing.stderr
