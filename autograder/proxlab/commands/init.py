"""`proxlab init`: creates a course directory, or adds proxlab's settings to an existing one."""

import re
import secrets
from pathlib import Path

from traitlets.config import Config

from proxlab.course.config import CONFIG_FILE
from proxlab.course.directory import COURSE_PARTS, Course
from proxlab.course.earlier_course import copy_earlier_course
from proxlab.course.scaffold import copy_course, require_shipped_course
from proxlab.exceptions import UserError

REQUIRED_SETTING = re.compile(r'c\.Proxlab\.seed|c\..*"proxlab\.|c\.ClearMarkScheme')
GITIGNORE_TEXT = "/submitted/\n/autograded/\n/feedback/\n/reports/\n/gradebook.db*\n/.proxlab/\n/*.zip\n__pycache__/\n"


def initialize_course(directory: Path, earlier_directory: Path | None = None) -> str:
    """Create a course with a new seed in `directory`, or configure the nbgrader course there. Return a message.

    The new course is a copy of the one in `earlier_directory`, or else of the shipped course.
    """
    if earlier_directory:
        copy_earlier_course(earlier_directory, directory)
        _extend_gitignore(directory)
        return (
            f"Made a course in {directory} from {earlier_directory}, with a new seed. Next, run `proxlab build` there."
        )
    shipped_directory = require_shipped_course()
    config_path = directory / CONFIG_FILE
    shipped_config = (shipped_directory / CONFIG_FILE).read_text(encoding="utf-8")
    settings = re.sub(r"(?<=c\.Proxlab\.seed = )\d+", str(secrets.randbits(63)), shipped_config)
    course = Course(directory) if config_path.is_file() else Course(directory, Config())
    if course.get_step_directory("source").is_dir():
        return _add_missing_settings(course, settings)
    if existing_parts := [str(part) for part in COURSE_PARTS if (directory / part).exists()]:
        raise UserError(f"{directory} already holds {', '.join(existing_parts)}. Choose a new directory.")
    copy_course(shipped_directory, directory)
    config_path.write_text(settings, encoding="utf-8")
    _extend_gitignore(directory)
    return f"Made a course in {directory}. Next, run `proxlab build` there."


def _extend_gitignore(directory: Path) -> None:
    path = directory / ".gitignore"
    old_lines = path.read_bytes().splitlines() if path.exists() else []
    path.write_bytes(b"\n".join([*old_lines, GITIGNORE_TEXT.encode()]))


def _add_missing_settings(course: Course, shipped_settings: str) -> str:
    """Append the lines of `shipped_settings` that any course needs and `course` lacks. Return a message."""
    config_path = course.root / CONFIG_FILE
    missing_lines = []
    conflicts = []
    for line in filter(REQUIRED_SETTING.match, shipped_settings.splitlines()):
        key, _, value = line.partition(" = ")
        _, section, name = key.split(".")
        if name not in course.config[section]:
            missing_lines.append(line)
        elif value.startswith('"proxlab.') and course.config[section][name] != value.strip('"'):
            conflicts.append(key)
    if conflicts:
        raise UserError(
            f"{config_path} sets {', '.join(conflicts)}, which proxlab needs for itself. Remove that first."
        )
    if not missing_lines:
        return f"{config_path} already has all of proxlab's settings."
    existing_text = config_path.read_text("utf-8") if config_path.is_file() else "c = get_config()"
    config_path.write_text("\n".join([existing_text, "", "# proxlab", *missing_lines, ""]), encoding="utf-8")
    return f"Added {len(missing_lines)} settings to {config_path}. The course's own files are as they were."
