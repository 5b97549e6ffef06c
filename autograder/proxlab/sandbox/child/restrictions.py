"""Restrictions that a forked child applies to itself before it runs student code. Linux only."""

import mimetypes
import multiprocessing
import os
import pwd
import resource
import signal
import sys
import sysconfig
import tempfile
import threading
import zoneinfo
from collections.abc import Iterator
from pathlib import Path

import psutil
import pyprctl
from py_landlock import AccessFs, Landlock

import proxlab
from proxlab.course.settings import MB
from proxlab.sandbox.child import syscalls
from proxlab.sandbox.messages import SandboxConfig
from proxlab.sandbox.support import OTHER_USER, find_missing_support

# Libraries and public system data. None of these paths holds data of a user or of another process.
SYSTEM_PATHS = [
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/usr/share/fonts", "/usr/local/share/fonts", "/etc/fonts"),
    *(*zoneinfo.TZPATH, "/usr/share/zoneinfo", "/etc/localtime", "/etc/timezone"),
    *(*mimetypes.knownfiles, "/usr/share/mime"),
    *("/usr/share/locale", "/usr/share/i18n", "/etc/locale.alias", "/usr/share/dict"),
    *("/etc/os-release", "/etc/ssl/certs", "/usr/share/ca-certificates"),
    *("/dev/urandom", "/dev/random", "/dev/zero", "/sys/devices/system/cpu", "/proc/cpuinfo", "/proc/meminfo"),
]
READ = AccessFs.READ_FILE | AccessFs.READ_DIR
WRITE = AccessFs.WRITE_FILE | AccessFs.TRUNCATE
MANAGE = AccessFs.MAKE_REG | AccessFs.MAKE_DIR | AccessFs.REMOVE_FILE | AccessFs.REMOVE_DIR | AccessFs.REFER
MAX_OPEN_FILES = 64


class Sandbox:
    """The restrictions for `setup`, prepared once in the fork server and entered by each child."""

    def __init__(self, setup: SandboxConfig) -> None:
        self.setup = setup
        self.fork_server_pid = os.getpid()
        is_available = not find_missing_support()  # this loads libc, which each child would search for
        self.use_landlock = is_available or setup.isolation == "confined"
        self.other_user = pwd.getpwnam(OTHER_USER) if setup.isolation == "other-user" else None
        self.readable_paths = list(
            list_readable_paths([Path(directory).resolve() for directory in setup.private_directories])
        )
        self.readable_paths += map(Path, setup.readable_paths)
        self.max_address_space = psutil.Process().memory_info().vms + setup.limits.memory_mb * MB
        pyprctl.set_pdeathsig(signal.SIGKILL)
        # ThreadPool takes these locks, which need /dev/shm. In a single process, thread locks suffice.
        vars(multiprocessing.get_context()).update(Lock=threading.Lock, RLock=threading.RLock)

    def enter(self, scratch_directory: Path) -> None:
        """Irreversibly restrict this process's resources, files, privileges and system calls.

        `scratch_directory` becomes its working, home and temporary directory.
        """
        os.setsid()
        os.chdir(scratch_directory)
        os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(scratch_directory)
        for limit, value in {
            resource.RLIMIT_AS: self.max_address_space,
            resource.RLIMIT_FSIZE: self.setup.limits.disk_mb * MB,
            resource.RLIMIT_NOFILE: MAX_OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }.items():
            resource.setrlimit(limit, (value, value))
        if self.use_landlock:
            self._restrict_files(scratch_directory)
        if self.other_user:
            _switch_user(self.other_user, scratch_directory)
        pyprctl.set_no_new_privs()
        pyprctl.CapState(effective=set(), permitted=set(), inheritable=set()).set_current()
        pyprctl.set_pdeathsig(signal.SIGKILL)  # last, since a change of user clears it
        if os.getppid() != self.fork_server_pid:
            raise ProcessLookupError("the template has ended")
        syscalls.restrict_syscalls()

    def _restrict_files(self, scratch_directory: Path) -> None:
        """Allow writes only in `scratch_directory`, and reads there and in `readable_paths`.

        This uses the features of the available Landlock version. seccomp covers those of later versions.
        """
        rules = Landlock(strict=False).allow_all_scope()  # some kernels report version 6 without having scopes
        rules.add_path_rule(scratch_directory, access=READ | WRITE | MANAGE)
        rules.add_path_rule(os.devnull, access=AccessFs.READ_FILE | WRITE)
        for path in filter(os.path.exists, self.readable_paths):  # one may be gone since the fork server started
            rules.add_path_rule(path, access=READ if path.is_dir() else AccessFs.READ_FILE)
        rules.apply()


def list_readable_paths(private_directories: list[Path]) -> Iterator[Path]:
    """Yield the paths of libraries and system data, excluding `private_directories`.

    A virtual environment inside a course stays readable.
    """
    installed_paths = {
        Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib", "purelib", "platlib")
    }
    installed_paths |= {Path(proxlab.__file__).resolve().parent}
    other_paths = {Path(path).resolve() for path in [*sys.path, *SYSTEM_PATHS, f"{sys.base_prefix}/lib"]}
    other_paths = {
        path for path in other_paths if not any(path.is_relative_to(directory) for directory in private_directories)
    }
    roots = {path for path in installed_paths | other_paths if path.exists()}
    for root in roots:
        yield from _exclude_directories(root, private_directories)


def _exclude_directories(path: Path, private_directories: list[Path]) -> Iterator[Path]:
    """Yield paths that cover `path` except for `private_directories`.

    Landlock has only allow rules, so a directory that contains a private directory is allowed entry by entry.
    """
    if not any(directory.is_relative_to(path) for directory in private_directories):
        yield path
    elif path not in private_directories:
        for entry in path.iterdir():
            if not entry.is_symlink():
                yield from _exclude_directories(entry, private_directories)


def _switch_user(user: pwd.struct_passwd, scratch_directory: Path) -> None:
    """Make `user` the owner of `scratch_directory`, and run as that user."""
    for path in [scratch_directory, *scratch_directory.rglob("*")]:
        os.chown(path, user.pw_uid, user.pw_gid)
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
