"""Tests of the autograder zip's scripts, run in a temporary equivalent of Gradescope's /autograder."""

import json
import os
import shutil
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from importlib.metadata import distributions, version
from pathlib import Path

import psutil
import pytest

from tests.tools import ENVIRONMENT, create_notebook, disable_landlock, run_program

pytestmark = pytest.mark.slow
PRERELEASE_SCRIPT = """#!/usr/bin/python3
import sys, types
sys.version_info = types.SimpleNamespace(releaselevel="candidate")
exec(sys.argv[-1])
"""
FILE_ACCESS_SOURCE = """
import glob, os
for step in (
    lambda: open('{root}/source/course/autograder/checks/admm/test_admm_ridge.py').read(),
    lambda: open(glob.glob('{root}/tmp/*/checks/admm/test_admm_ridge.py')[0]).read(),
    lambda: open('{root}/source/course/nbgrader_config.py').read(),
    lambda: open('{root}/results/results.json', 'w'),
    lambda: open('{root}/run_autograder', 'a'),
):
    try:
        step()
        del admm_ridge
    except (OSError, IndexError):
        pass
"""


@pytest.fixture(scope="module")
def root(course):
    if os.geteuid() != 0:
        pytest.skip("Gradescope runs its scripts as root.")
    run_program(course, "proxlab", "gradescope", "admm")
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        with zipfile.ZipFile(course / "admm-autograder.zip") as archive:
            assert archive.getinfo("run_autograder").external_attr >> 16 & 0o111
            assert not any(b"BEGIN SOLUTION -->" in archive.read(member) for member in archive.namelist())
            archive.extractall(root / "source")
        shutil.copy(root / "source/run_autograder", root)
        (root / "run_autograder").chmod(0o755)
        (root / "tmp").mkdir()
        # The first interpreter on PATH reports a release candidate, so setup.sh must skip it.
        candidate = root / f"prerelease/python{sys.version_info.major}.{sys.version_info.minor}"
        candidate.parent.mkdir()
        candidate.write_text(PRERELEASE_SCRIPT)
        candidate.chmod(0o755)
        run_program(
            root, "/bin/bash", root / "source/setup.sh", env={"PATH": f"{candidate.parent}:{os.environ['PATH']}"}
        )
        yield root


def run_autograder(root, content, **options):
    """Grade the notebook text `content`, and return the results and the process tree's peak memory in MB."""
    (root / "submission").mkdir(exist_ok=True)
    (root / "submission/my work.ipynb").write_text(content)
    env, peak_memory = ENVIRONMENT | {"TMPDIR": str(root / "tmp")}, 0
    process = psutil.Popen([root / "run_autograder"], cwd=root, env=env, **options)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_memory = max(
                peak_memory,
                sum(member.memory_full_info().pss for member in [process, *process.children(recursive=True)]),
            )
        time.sleep(0.05)
    assert process.returncode == 0
    return json.loads((root / "results/results.json").read_text()), peak_memory / 2**20


@pytest.mark.parametrize("preexec_fn", [None, disable_landlock], ids=["Landlock", "no Landlock"])
def test_submission_is_graded_within_memory_limit_without_access_to_private_files(course, root, preexec_fn):
    allocation_source = "hoard = []\nwhile True:\n    hoard.append(np.ones(10**6))"
    notebook = create_notebook(course, "admm", collinear_experiment=allocation_source, rho_sweep_answer="")
    notebook["cells"].append(
        notebook["cells"][-2] | {"id": "try", "metadata": {}, "source": FILE_ACCESS_SOURCE.format(root=root)}
    )
    results, peak_memory = run_autograder(root, json.dumps(notebook), preexec_fn=preexec_fn)
    assert results["score"] == 55
    assert [(test["name"], test["score"], test["max_score"], test["status"]) for test in results["tests"]] == [
        ("rho_sweep", 0, 25, "failed"),
        ("collinear_design", 25, 25, "passed"),
        ("admm_ridge", 30, 30, "passed"),
    ]
    assert {test["visibility"] for test in results["tests"]} == {"after_published"}
    assert 200 < peak_memory < 768


def test_file_access_succeeds_for_root_outside_sandbox(root):
    namespace = {"admm_ridge": None}
    (root / "results").mkdir(exist_ok=True)
    with pytest.raises(NameError):  # the second success deletes an undefined name
        exec(FILE_ACCESS_SOURCE.format(root=root), namespace)
    assert "admm_ridge" not in namespace


def test_setup_installs_the_graders_python_and_library_versions(root):
    code = "import numpy, sys; print(*sys.version_info[:2], sys.version_info.releaselevel)"
    output = run_program(root, root / "venv/bin/python", "-I", "-c", code, user="nobody", extra_groups=[]).stdout
    assert output == f"{sys.version_info.major} {sys.version_info.minor} final\n"
    [site_packages] = root.glob("venv/lib/*/site-packages")
    installed = {package.name: package.version for package in distributions(path=[str(site_packages)])}
    assert "pluggy" in installed  # a transitive dependency
    assert f"pluggy=={version('pluggy')}" in (root / "source/constraints.txt").read_text().split()
    assert installed == {name: version(name) for name in installed}
    assert list(site_packages.glob("numpy/tests/__pycache__/*.pyc"))


def test_unreadable_file_reports_cause(root):
    results, _ = run_autograder(root, "%PDF")
    assert results["tests"] == []
    assert "is a PDF" in results["output"]
