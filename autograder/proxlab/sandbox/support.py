"""Detect which isolation modes this system supports."""

import os
import subprocess
import sys
import sysconfig
from functools import cache

from proxlab.exceptions import UserError
from proxlab.sandbox.messages import Isolation

OTHER_USER = "nobody"
UNCONFINED_ADVICE = (
    "pass --unconfined (for nbgrader, --Proxlab.unconfined=True) to let it run with your own access to files and the "
    "network."
)
# Attempts each access, since a directory that is mounted into a container may ignore its permission bits.
PROBE_SCRIPT = """
import os, sys
for path in sys.argv[1:]:
    for attempt in (os.chdir, os.listdir, open):
        try:
            attempt(path)
            print(path)
            break
        except OSError:
            pass
"""


@cache
def find_missing_support() -> str | None:
    """Return the reason why Landlock or seccomp is unavailable, or None if both are available."""
    return _find_seccomp_error() or _find_landlock_error()


def choose_student_isolation(unconfined: bool) -> Isolation:
    """Return the strongest available isolation, unless `unconfined` is set. Raise UserError if there is none."""
    if unconfined:
        return "unconfined"
    if not find_missing_support():
        return "confined"
    if not _find_seccomp_error() and os.geteuid() == 0:
        return "other-user"
    raise UserError(
        f"Student code cannot be confined here: {find_missing_support()}. Grade on Linux 5.13 or later with "
        f"libseccomp, or in proxlab's container, or {UNCONFINED_ADVICE}"
    )


def choose_course_isolation() -> Isolation:
    """Return the isolation for the course's own code, which may run unconfined."""
    return "unconfined" if find_missing_support() else "confined"


def require_privacy(private_paths: list[str]) -> None:
    """Raise UserError unless OTHER_USER can access the libraries, and none of `private_paths`."""
    import pwd

    libraries, user = [sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")], pwd.getpwnam(OTHER_USER)
    command = [sys.executable, "-I", "-S", "-c", PROBE_SCRIPT, *libraries, *private_paths]
    try:
        output = subprocess.check_output(command, cwd="/", user=user.pw_uid, group=user.pw_gid, extra_groups=[])
        accessible_paths = os.fsdecode(output).splitlines()
    except OSError, subprocess.CalledProcessError:
        accessible_paths = []
    if accessible_paths != libraries:
        cause = (
            f"can reach {accessible_paths[2]}"
            if accessible_paths[:2] == libraries
            else f"cannot use the Python in {sys.prefix}"
        )
        raise UserError(
            f"Student code would run as '{OTHER_USER}', since {find_missing_support() or 'this is a container'}, "
            f"but that user {cause}. Change that with chmod, or grade in proxlab's container, or {UNCONFINED_ADVICE}"
        )


def _find_seccomp_error() -> str | None:
    if sys.platform != "linux":
        return "confinement needs Linux"
    try:
        import pyseccomp  # noqa: F401
    except RuntimeError:
        return "the system library libseccomp is not installed"
    return None


def _find_landlock_error() -> str | None:
    import py_landlock

    try:
        py_landlock.get_abi_version()
    except py_landlock.LandlockError, OSError:
        return "this kernel or container has no Landlock"
    return None
