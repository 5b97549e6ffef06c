"""Report the settings that affect nbgrader's `autograde` or `generate_assignment` and that proxlab does not apply."""

from pathlib import Path

from jupyter_core.paths import jupyter_config_path

from proxlab.course.config import CONFIG_FILE, EXECUTE_SECTIONS
from proxlab.course.directory import Course

NO_PREPROCESSORS = "Grading runs none of nbgrader's preprocessors."
NBGRADER_ONLY = "Only nbgrader's own commands apply it."
ALWAYS_REGISTERS = "A build always adds the assignment to the gradebook."
# The reason for each unsupported setting. A section's name stands for all its settings that are not in SUPPORTED.
UNSUPPORTED = {
    **dict.fromkeys(EXECUTE_SECTIONS, "Grading runs cells in a sandbox with proxlab's own Python, not in a kernel."),
    **dict.fromkeys(
        ("ClearMetadataPreprocessor", "DeduplicateIds", "OverwriteCells", "OverwriteKernelspec", "SaveAutoGrades"),
        NO_PREPROCESSORS,
    ),
    "Execute.enabled": "proxlab never grades saved outputs, so --no-execute has no effect.",
    "Autograde.sanitize_preprocessors": NO_PREPROCESSORS,
    "Autograde.autograde_preprocessors": NO_PREPROCESSORS,
    "LimitOutput": "Set c.Proxlab.output_mb instead.",
    "GenerateAssignment.no_database": ALWAYS_REGISTERS,
    "GenerateAssignment.create_assignment": ALWAYS_REGISTERS,
}
UNSUPPORTED_IN_PROXLAB_COMMANDS = dict.fromkeys(
    [
        *(
            f"{section}.{name}"
            for section in ("Autograde", "BaseConverter")
            for name in ("create_student", "force", "permissions", "pre_convert_hook", "post_convert_hook")
        ),
        *(
            f"CourseDirectory.{name}"
            for name in ("assignment_id", "notebook_id", "student_id", "student_id_exclude", "groupshared")
        ),
    ],
    NBGRADER_ONLY,
)
# Settings of those sections that are applied whatever their value. The last two only affect worked notebooks.
SUPPORTED = {"timeout", "record_timing", "coalesce_streams"}
# Values that describe what proxlab does anyway.
EQUIVALENT_VALUES: dict[str, tuple[object, ...]] = {
    "add_missing_cells": (True,),
    "allow_errors": (True,),
    "create_assignment": (True,),
    "create_student": (True,),
    "enabled": (True,),
    "force": (False,),
    "groupshared": (False,),
    "interrupt_on_timeout": (True,),
    "kernel_name": ("", "python", "python3"),
    "no_database": (False,),
    "penalty_method": ("none",),
}


def list_config_warnings(course: Course, is_nbgrader_command: bool = False) -> list[str]:
    """Return one message for each setting or configuration file of `course` that has no effect on the running command.

    `is_nbgrader_command` is true under nbgrader's own commands, which apply more of them.
    """
    reasons = UNSUPPORTED if is_nbgrader_command else UNSUPPORTED | UNSUPPORTED_IN_PROXLAB_COMMANDS
    warnings = []
    for section in sorted({key.partition(".")[0] for key in reasons}):
        for name, value in course.config[section].items():
            reason = reasons.get(f"{section}.{name}") or reasons.get(section)
            if reason and name not in SUPPORTED and value not in EQUIVALENT_VALUES.get(name, ()):
                warnings.append(f"c.{section}.{name} is not applied. {reason}")
    if is_nbgrader_command:
        return warnings
    if (course.root / course.layout.get("root", ".")).resolve() != course.root:
        warnings.append(f"c.CourseDirectory.root is not applied. The course directory is {course.root}.")
    jupyter_paths = [Path(directory, CONFIG_FILE) for directory in jupyter_config_path()]
    json_paths = [path.with_suffix(".json") for path in [course.root / CONFIG_FILE, *jupyter_paths]]
    paths = jupyter_paths + json_paths
    return warnings + [f"{path} is not read. Copy its settings to {CONFIG_FILE}." for path in paths if path.is_file()]
