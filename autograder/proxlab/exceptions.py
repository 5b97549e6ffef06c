"""Exceptions that the command line and the grading pipeline handle."""

import errno

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


def replace_control_characters(text: str) -> str:
    """Replace control characters in `text`, so that a student's file name cannot inject terminal escape sequences."""
    return text.translate({ord(char): "?" for char in set(text) - {"\n"} if not char.isprintable()})


class UserError(Exception):
    """A problem that the user can fix. The command line prints the message alone."""


class InfrastructureError(Exception):
    """A failure of the machine, not of the student or a check. The job is retried, and no result is stored."""
