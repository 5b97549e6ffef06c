"""Tests of proxlab installed outside the checkout, in an unactivated environment that shares only the libraries."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests import toy
from tests.conftest import require_capability
from tests.tools import (
    ENVIRONMENT,
    ROOT,
    SCRIPTS,
    create_notebook,
    disable_landlock,
    get_error_line,
    get_scores,
    grade_class,
    run_program,
    run_proxlab,
    write_submission,
)

pytestmark = pytest.mark.slow


def install_package(directory, requirement):
    """Install `requirement` in a new virtual environment in `directory`, and return its scripts directory."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    [site_packages] = directory.glob("lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    for program in ("nbgrader", "pytest"):
        script = (SCRIPTS / program).read_text().split("\n", 1)[1]
        (directory / "bin" / program).write_text(f"#!{directory}/bin/python\n{script}")
        (directory / "bin" / program).chmod(0o755)
    options = ["--python", directory / "bin/python", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache"]
    run_program(directory, "uv", "pip", "install", *options, requirement)
    return directory / "bin"


@pytest.fixture(scope="module")
def wheel_scripts(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_program(ROOT, "pyproject-build", "--no-isolation", "--outdir", directory)
    with tarfile.open(*directory.glob("*.tar.gz")) as sdist:
        assert not {".uv", ".venv", "node_modules"} & {name.split("/")[1] for name in sdist.getnames()}
    return install_package(directory / "venv", *directory.glob("*.whl"))


@pytest.fixture(scope="module")
def demo(wheel_scripts, tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    return directory / "proxlab-demo", run_program(directory, wheel_scripts / "proxlab", "demo").output


def test_demo_grades_sample_class(demo):
    directory, output = demo
    assert re.search(r"s01 +graded +25 +25 +30 +80", output)
    assert re.search(r"s01 +graded +20 +35 +35 +90", output)
    assert "s08      unreadable" in output
    assert len(re.findall(r"s(09|10|11) +graded +25 +25 +30 +80", output)) == 3
    assert re.search(r"s09 +graded +20 +35 +35 +90\ns10 +held +0 +35 +35 +70\ns11 +held", output)
    for assignment_id in ("proximal", "admm"):
        assert f"{directory}/feedback/<student>/{assignment_id}" in output
        assert "Likely mistake" in "".join(
            path.read_text() for path in directory.glob(f"feedback/*/{assignment_id}/*.html")
        )
        assert (directory / f"reports/{assignment_id}.html").exists()
    assert "seed = 20270102" not in (directory / "nbgrader_config.py").read_text()


def test_git_install_with_virtualenv_inside_course(tmp_path, confinement):
    toy.write_course(tmp_path)
    scripts = install_package(tmp_path / ".venv", f"git+{ROOT.as_uri()}")
    run_program(tmp_path, scripts / "proxlab", "init", "other")
    shipped_path = tmp_path / ".venv/share/proxlab/source/admm/admm.ipynb"
    assert (tmp_path / "other/source/admm/admm.ipynb").read_bytes() == shipped_path.read_bytes()

    run_program(tmp_path, scripts / "proxlab", "build")
    file_reading_answer = f"def shrink(v, lam):\n    open('{shipped_path}').read()\n    return v / (1 + 2 * lam)"
    importing_answer = "import proxlab.exceptions, proxlab.cli\ndef twice(v):\n    return 2 * v"
    write_submission(
        tmp_path,
        "toy",
        "s1",
        create_notebook(tmp_path, "toy", shrink_answer=file_reading_answer, twice_answer=importing_answer),
    )
    assert get_scores(grade_class(tmp_path, "toy", program=scripts / "proxlab")["s1"]) == {"shrink": 0, "twice": 5}
    control = grade_class(tmp_path, "toy", "--force", "--unconfined", program=scripts / "proxlab")
    assert get_scores(control["s1"]) == {"shrink": 10, "twice": 5}


def test_dockerfile_steps_in_temporary_directory():
    """A system-wide Python of the image's version substitutes for the base image."""
    version = (ROOT / ".python-version").read_text().strip()
    assert f"FROM python:{version}-slim" in (ROOT / "Dockerfile").read_text()
    search_path = f"/usr/local/bin:{os.defpath}"
    require_capability(shutil.which(f"python{version}", path=search_path), f"python{version} in {search_path}")
    if os.geteuid() != 0:
        pytest.skip("A container runs its commands as root.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        Path(temporary_directory).chmod(0o755)
        steps = (ROOT / "Dockerfile").read_text().replace("\\\n", "").replace("/opt", temporary_directory)
        clone = Path(re.search(r"^COPY \. (.*)", steps, re.MULTILINE)[1])
        clone.mkdir(parents=True)
        subprocess.run(["cp", "-r", *re.findall(r"!(.*)", (ROOT / ".dockerignore").read_text()), clone], cwd=ROOT)
        install_command = re.search(r"^RUN (sh .*)", steps, re.MULTILINE)[1]
        install_command = install_command.replace(
            " --compile-bytecode", ""
        )  # compiling every library would dominate the test
        subprocess.run(
            install_command, shell=True, check=True, cwd=temporary_directory, env=ENVIRONMENT | {"PATH": search_path}
        )

        course = Path(re.search(r"^WORKDIR (.*)", steps, re.MULTILINE)[1])
        container_options = {"program": json.loads(steps.partition("ENTRYPOINT")[2])[0], "preexec_fn": disable_landlock}
        toy.write_course(course)
        run_proxlab(course, "build", **container_options)
        file_reading_answer = (
            f"def shrink(v, lam):\n    open('{course}/nbgrader_config.py').read()\n    return v / (1 + 2 * lam)"
        )
        importing_answer = "import os, wave\ndef twice(v):\n    assert os.getuid()\n    return 2 * v"
        write_submission(
            course,
            "toy",
            "s1",
            create_notebook(course, "toy", shrink_answer=file_reading_answer, twice_answer=importing_answer),
        )
        assert get_scores(grade_class(course, "toy", **container_options)["s1"]) == {"shrink": 0, "twice": 5}
        assert get_scores(grade_class(course, "toy", "-f", "--unconfined", **container_options)["s1"]) == {
            "shrink": 10,
            "twice": 0,
        }
        course.parent.chmod(0o711)
        assert f"that user can reach {course}." in get_error_line(course, "grade", "toy", "-f", **container_options)
