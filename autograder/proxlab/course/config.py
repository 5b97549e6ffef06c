"""Load nbgrader_config.py as nbgrader does, and read nbgrader's settings from it."""

import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from traitlets.config import Config
from traitlets.config.loader import PyFileConfigLoader

from proxlab.exceptions import UserError

CONFIG_FILE = "nbgrader_config.py"
STEPS = ("source", "release", "solution", "submitted", "autograded", "feedback")  # nbgrader's, each with a directory
# Deprecated section names that nbgrader still accepts, with their replacements.
RENAMED_SECTIONS = {
    "NbGraderConfig": "NbGrader",
    "BasicConfig": "NbGrader",
    "BaseNbGraderApp": "NbGrader",
    "BaseApp": "NbGrader",
    "BaseNbConvertApp": "BaseConverter",
    "AutogradeApp": "Autograde",
    "AssignApp": "GenerateAssignment",
}
COURSE_DIRECTORY_SETTINGS = (
    *("course_id", "student_id", "assignment_id", "notebook_id", "directory_structure", "db_url", "ignore"),
    *(f"{step}_directory" for step in STEPS),
)
# Deprecated settings of c.NbGrader, with their names in c.CourseDirectory.
MOVED_SETTINGS = {"course_directory": "root"} | {name: name for name in COURSE_DIRECTORY_SETTINGS}
EXECUTE_SECTIONS = ("Execute", "ExecutePreprocessor", "NotebookClient")  # in order of precedence
DEFAULT_CELL_TIMEOUT = 30  # nbgrader's, in seconds
MAX_CELL_TIMEOUT = 3600  # replaces a disabled timeout, so that an infinite loop cannot block a batch
# The section and setting that override each of nbgrader's default delimiters.
DELIMITER_SETTINGS = {
    "BEGIN SOLUTION": ("ClearSolutions", "begin_solution_delimeter"),
    "END SOLUTION": ("ClearSolutions", "end_solution_delimeter"),
    "BEGIN HIDDEN TESTS": ("ClearHiddenTests", "begin_test_delimeter"),
    "END HIDDEN TESTS": ("ClearHiddenTests", "end_test_delimeter"),
    "BEGIN MARK SCHEME": ("ClearMarkScheme", "begin_mark_scheme_delimeter"),
    "END MARK SCHEME": ("ClearMarkScheme", "end_mark_scheme_delimeter"),
}


@contextmanager
def extend_import_path(directory: Path) -> Iterator[None]:
    """Make the modules in `directory` importable, after the installed ones."""
    sys.path.append(str(directory))
    try:
        yield
    finally:
        sys.path.remove(str(directory))


def load_config(root: Path) -> Config:
    """Run the configuration file with `root` as the working directory, and translate its deprecated names."""
    try:
        with chdir(root), extend_import_path(root):
            config = PyFileConfigLoader(CONFIG_FILE, str(root)).load_config()
    except Exception as error:
        raise UserError(f"{root / CONFIG_FILE} could not be read: {type(error).__name__}: {error}") from None
    for old_name, new_name in RENAMED_SECTIONS.items():
        if old_name in config:
            config[new_name].merge(config.pop(old_name))
    for old_name, new_name in MOVED_SETTINGS.items():
        if old_name in config.NbGrader:
            config.CourseDirectory[new_name] = config.NbGrader.pop(old_name)
    if "course_id" in config.Exchange:
        config.CourseDirectory.course_id = config.Exchange.pop("course_id")
    return config


def get_setting[T](config: Config, section: str, name: str, default: T) -> T:
    """Return c.`section`.`name`, with calls such as `.append()` and `.update()` applied to `default`."""
    value = config[section].get(name, default)
    return value.get_value(default) if hasattr(value, "get_value") else value


def get_cell_timeout(config: Config) -> int | None:
    """Return the timeout of a cell in seconds, or None if no section of `config` sets one."""
    section = next((section for section in EXECUTE_SECTIONS if "timeout" in config[section]), None)
    if section is None:
        return None
    value = config[section].timeout
    try:
        seconds = 0 if str(value) == "None" else int(value)  # nbgrader's command line passes strings
    except TypeError, ValueError:
        raise UserError(f"c.{section}.timeout in {CONFIG_FILE} must be an integer or None, not {value!r}.") from None
    return seconds if seconds > 0 else MAX_CELL_TIMEOUT


def add_default_delimiters(source: str, config: Config) -> str:
    """Append the default delimiter, as a comment, to each line of `source` that has a custom one."""
    for default, (section, name) in DELIMITER_SETTINGS.items():
        if (custom := config[section].get(name, default)) != default:
            lines = source.split("\n")
            source = "\n".join(f"{line.rstrip()}  # {default}" if custom in line else line for line in lines)
    return source
