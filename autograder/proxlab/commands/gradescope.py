"""`proxlab gradescope`: a zip with proxlab, the release, the checks and the reference code that they compare with."""

import io
import json
import re
import sys
import zipfile
from importlib.metadata import distributions, packages_distributions, requires, version
from pathlib import Path

from msgspec.structs import asdict, replace

import proxlab
from proxlab.cell_parser import find_imported_modules
from proxlab.course.answers import fill_notebook
from proxlab.course.config import CONFIG_FILE
from proxlab.course.directory import CHECKS_DIRECTORY, Course
from proxlab.course.graded_cells import require_current_checks
from proxlab.course.release import Release
from proxlab.engine.practice import require_practice_allowed
from proxlab.engine.spec import LIBRARIES, GradingSpec
from proxlab.exceptions import UserError
from proxlab.filesystem import read_tree

GRADING_LIBRARIES = (*LIBRARIES, "msgspec", "psutil", "pytest", "rapidfuzz", "tqdm", "traitlets")
SCRIPTS_DIRECTORY = Path(proxlab.__file__).parent / "platforms" / "gradescope_scripts"
MAX_MEMORY_MB = 300  # Gradescope's 768 MB, less the worker and the lesson


def build_autograder_zip(course: Course, assignment_id: str, visibility: str, has_practice: bool) -> bytes:
    """Return the autograder for `assignment_id`, whose scores have Gradescope's `visibility`.

    With `has_practice`, an upload before the due date also gets practice feedback, which is visible at once.
    """
    release = course.load_release(assignment_id)
    if has_practice:
        require_practice_allowed(course, assignment_id)
        if visibility == "visible":
            raise UserError("--practice cannot be used with --visibility visible, which shows the real score at once.")
    require_current_checks(course, assignment_id)
    spec = GradingSpec.from_course(course, release, "confined")
    limits = replace(spec.setup.limits, memory_mb=min(course.settings.memory_mb, MAX_MEMORY_MB))
    settings = replace(course.settings, **asdict(limits), unconfined=False)
    config_lines = [f"c.Proxlab.{name} = {value!r}" for name, value in asdict(settings).items()]
    student_file_names = {assignment_id: spec.student_file_names}
    config_lines.append(f"c.Autograde.exclude_overwriting = {student_file_names!r}")
    config_lines += [f"c.Gradescope.visibility = {visibility!r}", f"c.Gradescope.practice = {has_practice!r}"]
    sandbox_requirements = [line for line in requires("proxlab") or [] if re.search(r"sys_platform == .linux", line)]
    requirements = [f"{name}=={version(name)}" for name in _list_libraries(spec)]
    text_files = {
        f"course/{CONFIG_FILE}": "\n".join(config_lines),
        "requirements.txt": "\n".join(requirements + sandbox_requirements),
        "constraints.txt": "\n".join(_list_constraints()),
        "python-version": f"{sys.version_info.major}.{sys.version_info.minor}",
    }
    files = {name: f"{text}\n".encode() for name, text in text_files.items()}
    history_name = course.get_history_path(assignment_id).relative_to(course.root)
    manifests = [manifest for notebook in release.notebooks for manifest in notebook.manifests]
    files[f"course/{history_name}"] = json.dumps(manifests).encode()
    files |= {name: (SCRIPTS_DIRECTORY / name).read_bytes() for name in ("setup.sh", "run_autograder")}
    package_files = read_tree(Path(proxlab.__file__).parent)
    reference_answers = spec.reference_answers if spec.check_files else {}
    trees = {
        "proxlab": {name: code for name, code in package_files.items() if not name.startswith("course/example/")},
        f"course/{CHECKS_DIRECTORY.as_posix()}": spec.check_files,
        f"course/release/{assignment_id}": read_tree(release.path.parent) | spec.setup.files,
        f"course/source/{assignment_id}": _fill_notebooks(release, spec.test_cells),
        f"course/solution/{assignment_id}": _fill_notebooks(release, reference_answers),
    }
    for directory, tree in trees.items():
        files |= {f"{directory}/{name}": content for name, content in tree.items()}

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if content.startswith(b"#!") else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _fill_notebooks(release: Release, cells: dict[str, str]) -> dict[str, bytes]:
    return {notebook.path.name: fill_notebook(notebook, cells) for notebook in release.notebooks}


def _list_constraints() -> list[str]:
    """Pin every installed distribution, so that transitive dependencies resolve to the grader's versions."""
    names = {name.lower() for distribution in distributions() if (name := distribution.metadata.get("Name"))}
    # Package indexes have no local versions, such as 1.0+cpu.
    return [f"{name}=={version(name).partition('+')[0]}" for name in sorted(names - {"proxlab"})]


def _list_libraries(spec: GradingSpec) -> list[str]:
    """Return the distributions that grading needs, and those that the cells, modules and checks of `spec` import."""
    files = spec.check_files | spec.setup.files
    modules = [content.decode(errors="replace") for name, content in files.items() if name.endswith(".py")]
    code = [*spec.course_code, *spec.given_cells.values(), *spec.test_cells.values(), *modules]
    providers = packages_distributions()
    imported = {name for module in find_imported_modules(code) for name in providers.get(module.partition(".")[0], [])}
    return sorted({*GRADING_LIBRARIES, *map(str.lower, imported)} - {"proxlab"})
