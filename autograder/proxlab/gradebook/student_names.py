"""Normalization of student names, and the student ids that proxlab generates from them."""

import re
import unicodedata

from proxlab.filesystem import compute_digest
from proxlab.submissions.origin import Origin

DATED_NAME = re.compile(r"(.+?)[ _-]+(20\d\d-\d\d-\d\d(?:[ _T-]\d\d[.:h-]?\d\d(?:[.:-]?\d\d)?)?)")


def to_directory_name(text: str) -> str:
    """Convert `text` to a student id that is safe as a directory name, in a URL and in nbgrader's globs."""
    return re.sub(r"[^\w.-]+", "_", unicodedata.normalize("NFC", text)).strip("_.-")[:60] or "student"


def generate_student_ids(origin: Origin) -> tuple[str, str]:
    """Return two ids for an unenrolled `origin`: the plain id, and one with a suffix to distinguish namesakes."""
    name = to_directory_name(origin.name)
    return name, f"{name}_{origin.id or compute_digest(origin.name)[:6]}"


def fold_case(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()


def normalize_name(name: str) -> str:
    """Reduce `name` to case-folded letters, combining marks and digits, approximately as Canvas does."""
    return "".join(char for char in fold_case(name) if unicodedata.category(char)[0] in "LMN")


def strip_date(origin: Origin) -> Origin:
    """Return `origin` with a date suffix of its name moved to `attempt`, if it is from a plain download."""
    if origin.platform or not (match := DATED_NAME.fullmatch(origin.name)):
        return origin
    return Origin(name=match[1], attempt=int(re.sub(r"\D", "", match[2]).ljust(14, "0")), content=origin.content)


def sanitize_name(name: str) -> str:
    """Remove unsafe characters from `name`. Formgrader does not escape it, and `nbgrader export` does not quote it."""
    safe_name = "".join(
        char for char in name.replace("’", "'") if char in " .'-" or unicodedata.category(char)[0] in "LMN"
    )
    return safe_name.lstrip(" .'-").strip()[:128]


def sanitize_email(address: str) -> str:
    """Return `address`, or an empty string if it is not a plain email address."""
    return address if re.fullmatch(r"\w[\w.+'-]{0,63}@[\w.-]{1,60}", address) else ""
