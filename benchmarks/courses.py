"""Creates built courses for the benchmarks, from the checkout or from another commit."""

import compileall
import io
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import nbgrader

from benchmarks.processes import ROOT, time_command
from proxlab.course.directory import Course
from proxlab.course.scaffold import copy_course

PS1_DIRECTORY = Path(nbgrader.__file__).parent / "docs/source/user_guide/source/ps1"  # an assignment without checks


@contextmanager
def open_checkouts(commit: str | None) -> Iterator[dict[str, Path]]:
    """Yield the directories of this checkout and of `commit`, unless that is None, by their names in a table."""
    if commit is None:
        yield {"proxlab": ROOT}
        return
    content = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with TemporaryDirectory() as directory, tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(directory)
        compileall.compile_dir(Path(directory, "autograder", "proxlab"), quiet=1)  # as an installation does
        yield {"proxlab": ROOT, commit: Path(directory)}


def copy_built_course(directory: Path, assignment_id: str, checkout: Path = ROOT) -> Course:
    """Copy the built course of `checkout` to `directory`. It has nbgrader's ps1 too if that is `assignment_id`."""
    if assignment_id == "ps1":
        shutil.copytree(_build_ps1(checkout).name, directory, dirs_exist_ok=True)
    else:
        _copy_committed_course(checkout, directory)
    return Course(directory)


def _copy_committed_course(checkout: Path, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    copy_course(checkout, directory)
    for name in ("release", "solutions", "release-history"):
        shutil.copytree(checkout / name, directory / name)


@cache
def _build_ps1(checkout: Path) -> TemporaryDirectory[str]:
    """Return a directory with the course of `checkout` and a built ps1. It is removed when this process exits."""
    directory = TemporaryDirectory()
    _copy_committed_course(checkout, Path(directory.name))
    shutil.copytree(PS1_DIRECTORY, Path(directory.name, "source", "ps1"))
    time_command(Path(directory.name), "proxlab", "build", "ps1", checkout=checkout)
    return directory
