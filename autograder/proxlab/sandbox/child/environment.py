"""Exceptions that come from the grader's environment, and that the student's own kernel may not have raised."""

import re
import traceback
from pathlib import Path

from IPython.core.error import UsageError

PACKAGE_DIRECTORY = str(Path(__file__).parents[2])
# Messages that libraries raise when code was written for another version of them.
VERSION_MISMATCHES = {
    AttributeError: re.compile(r"^module |was removed"),
    TypeError: re.compile(r"^only (0-dimensional|length-1) arrays can be converted"),
}
UNEXPECTED_KEYWORD = re.compile(r"(\w+)[\w.]*\(\) got an unexpected keyword argument")
VERSION_MISMATCH_REASON = "needs something that the grader's packages lack, perhaps because they are other versions"
INTERNAL_FAILURE = "made the grader's own code fail"


class CallbackError(ValueError):
    """The student's code called a function of the course with arguments on which it fails."""


def format_message(error: BaseException) -> str:
    """Return `str(error)` as valid UTF-8, even if the exception's own `__str__` fails."""
    try:
        return str(error).encode(errors="replace").decode()
    except Exception:
        return ""


def describe_environment_error(error: BaseException, namespace: dict[str, object]) -> str | None:
    """Return a clause about the code that raised `error`, or None if any kernel with `namespace` would raise it too."""
    message = format_message(error)
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"needs the module '{error.name}', which the grader lacks"
    if isinstance(error, ImportError | DeprecationWarning | PendingDeprecationWarning | FutureWarning):
        return VERSION_MISMATCH_REASON
    if any(
        isinstance(error, error_type) and pattern.search(message) for error_type, pattern in VERSION_MISMATCHES.items()
    ):
        return VERSION_MISMATCH_REASON
    if isinstance(error, TypeError) and (keyword_error := UNEXPECTED_KEYWORD.match(message)):
        is_local = getattr(namespace.get(keyword_error[1]), "__module__", None) == "__main__"
        return None if is_local else VERSION_MISMATCH_REASON
    if isinstance(error, UsageError) or "not installed" in message:  # cvxpy's message for a missing solver
        return "needs a package or an extension that the grader lacks"
    if isinstance(error, FileNotFoundError):
        return "needs a file that the grader does not have"
    if isinstance(error, OSError) or "can't start new thread" in message:
        return "needs the network, another process, or more of the machine than grading allows"
    return INTERNAL_FAILURE if _is_raised_by_proxlab(error) else None


def _is_raised_by_proxlab(error: BaseException) -> bool:
    if not isinstance(error, Exception) or isinstance(error, CallbackError):
        return False
    filenames = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(filenames) and filenames[-1].startswith(PACKAGE_DIRECTORY)
