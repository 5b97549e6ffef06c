"""Start a course from an earlier one: copy what the instructor wrote, and no student data or generated file."""

import ast
import re
import secrets
import shutil
from pathlib import Path

from proxlab.course.config import CONFIG_FILE, STEPS
from proxlab.course.directory import CHECKS_DIRECTORY, Course
from proxlab.course.upstream import UPSTREAM_DIRECTORY
from proxlab.exceptions import UserError
from proxlab.filesystem import is_ignored_name


def copy_earlier_course(earlier_directory: Path, directory: Path) -> None:
    """Copy the course in `earlier_directory` to `directory`, with a new seed and its own gradebook."""
    if not (earlier_directory / CONFIG_FILE).is_file():
        raise UserError(f"{earlier_directory} has no {CONFIG_FILE}. Give --from the directory of a course.")
    earlier = Course(earlier_directory)
    if directory.resolve().is_relative_to(earlier.root):
        raise UserError(f"{directory} is inside {earlier_directory}. Choose a directory outside it.")
    config_text = (earlier.root / CONFIG_FILE).read_text("utf-8-sig")
    earlier_roots = [earlier.root, *((earlier.root / name).resolve() for name in earlier.settings.earlier_courses)]
    settings: dict[str, object] = {
        "c.Proxlab.seed": secrets.randbits(63),
        "c.Proxlab.earlier_courses": list(dict.fromkeys(map(str, earlier_roots))),
    }
    # A location that does not move with the course would be shared by both years.
    for step in STEPS:
        if _is_external(earlier.layout.get(f"{step}_directory", step)):
            settings[f"c.CourseDirectory.{step}_directory"] = step
    if "root" in earlier.layout:
        settings["c.CourseDirectory.root"] = str(directory.resolve())
    if "db_url" in earlier.layout:
        settings["c.CourseDirectory.db_url"] = f"sqlite:///{directory.resolve() / 'gradebook.db'}"
    source_name = settings.get("c.CourseDirectory.source_directory", earlier.layout.get("source_directory", "source"))
    copies = {Path(str(source_name)): earlier.get_step_directory("source")}
    copies |= {part: earlier.root / part for part in (CHECKS_DIRECTORY, Path(UPSTREAM_DIRECTORY))}
    for name, path in earlier.included_notebooks.items():
        target_name = earlier.config.IncludeHeaderFooter[name]
        if _is_external(target_name):
            target_name = f"{name}.ipynb"
            settings[f"c.IncludeHeaderFooter.{name}"] = target_name
        copies[Path(target_name)] = path
    config_words = set(re.findall(r"\w+", config_text))  # to find the modules that the configuration imports
    copies |= {Path(path.name): path for path in earlier.root.glob("*.py") if path.stem in config_words}
    parts = [*map(str, copies), CONFIG_FILE, "gradebook.db"]
    if existing_parts := [part for part in parts if (directory / part).exists()]:
        raise UserError(f"{directory} already holds {', '.join(existing_parts)}. Choose a new directory.")
    directory.mkdir(parents=True, exist_ok=True)
    for target, path in copies.items():
        if path.is_dir():
            shutil.copytree(
                path,
                directory / target,
                ignore=lambda _, names: list(filter(is_ignored_name, names)),
                dirs_exist_ok=True,
            )
        elif path.is_file():
            (directory / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, directory / target)
    (directory / CONFIG_FILE).write_text(_replace_settings(config_text, settings), encoding="utf-8")


def _is_external(name: str) -> bool:
    return Path(name).is_absolute() or ".." in Path(name).parts


def _replace_settings(config_text: str, settings: dict[str, object]) -> str:
    """Return `config_text` with `settings` assigned at its end, in place of their assignments on lines of their own."""
    lines = config_text.split("\n")
    for node in reversed(ast.parse(config_text).body):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in settings:
            own_text = "\n".join(lines[node.lineno - 1 : node.end_lineno])
            if len(ast.parse(own_text).body) == 1:
                del lines[node.lineno - 1 : node.end_lineno]
    assignments = [f"{key} = {value!r}" for key, value in settings.items()]
    return "\n".join(["\n".join(lines).rstrip(), "", "# Set by `proxlab init --from`.", *assignments, ""])
