"""The system calls that numerical code needs. None reaches the network, starts a process or signals another."""

import errno
import fcntl
import os
import signal
import socket
import termios

import pyseccomp as seccomp
from pyseccomp import EQ, MASKED_EQ, Arg

ALLOWED_SYSCALLS = """
    read write readv writev pread64 pwrite64 lseek close dup dup2 dup3 pipe pipe2 fsync fdatasync
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents64
    getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 ftruncate
    brk mmap munmap mremap mprotect madvise msync
    futex set_robust_list set_tid_address rseq sched_yield sched_getaffinity getcpu exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend sigaltstack pause alarm getitimer setitimer
    clock_gettime clock_getres gettimeofday time times getrusage nanosleep clock_nanosleep
    select pselect6 poll ppoll getpid getppid gettid getuid geteuid getgid getegid getrlimit getrandom uname sysinfo
    epoll_create1 epoll_ctl epoll_wait epoll_pwait sendto recvfrom getsockname
""".split()  # noqa: SIM905
CLONE_THREAD = 0x10000
SOCKET_TYPE = 0xF
# The signals in messages.EXTERNAL_SIGNALS are omitted, so that student code never causes an exit by one of them.
SELF_SIGNALS = (0, signal.SIGABRT, signal.SIGSEGV, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGSTOP)
# F_SETOWN and FIOSETOWN are left out: they would have the kernel signal another process.
FCNTL_COMMANDS = (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC)
FCNTL_LOCKS = (fcntl.F_GETLK, fcntl.F_SETLK)  # for SQLite
IOCTL_COMMANDS = (termios.TCGETS, termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO)


def restrict_syscalls() -> None:
    """Load a seccomp filter under which the system calls that are not allowed here fail with EPERM."""
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    for name in ALLOWED_SYSCALLS:
        rules.add_rule(seccomp.ALLOW, name)
    for name, flags_index in (("open", 1), ("openat", 2)):
        rules.add_rule(seccomp.ALLOW, name, Arg(flags_index, MASKED_EQ, os.O_TRUNC, 0))
        for mode in (os.O_WRONLY, os.O_RDWR):  # before version 3, Landlock lets any other mode empty a file
            rules.add_rule(seccomp.ALLOW, name, Arg(flags_index, MASKED_EQ, os.O_ACCMODE, mode))
    rules.add_rule(seccomp.ALLOW, "clone", Arg(0, MASKED_EQ, CLONE_THREAD, CLONE_THREAD))
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")  # its flags cannot be filtered; glibc falls back on clone
    rules.add_rule(seccomp.ALLOW, "prlimit64", Arg(0, EQ, 0), Arg(2, EQ, 0))
    # asyncio wakes its loop through a pair of streams, which can only ever talk to each other.
    is_stream = Arg(1, MASKED_EQ, SOCKET_TYPE, socket.SOCK_STREAM)
    rules.add_rule(seccomp.ALLOW, "socketpair", Arg(0, EQ, socket.AF_UNIX), is_stream)
    for signal_number in SELF_SIGNALS:
        rules.add_rule(seccomp.ALLOW, "kill", Arg(0, EQ, os.getpid()), Arg(1, EQ, signal_number))
        rules.add_rule(seccomp.ALLOW, "tgkill", Arg(0, EQ, os.getpid()), Arg(2, EQ, signal_number))
    for name, commands in (("fcntl", FCNTL_COMMANDS + FCNTL_LOCKS), ("ioctl", IOCTL_COMMANDS)):
        for command in commands:
            rules.add_rule(seccomp.ALLOW, name, Arg(1, EQ, command))
    rules.load()
