import json
from pathlib import Path

import pytest

from proxlab.course.directory import Course
from proxlab.filesystem import read_tree
from proxlab.lms.models import KnownIdentifiers
from proxlab.lms.registry import identify_files
from proxlab.submissions.loader import load_directory
from tests.tools import (
    collect_files,
    configure_course,
    create_code_cell,
    create_notebook,
    get_error_line,
    get_scores,
    grade_class,
    run_program,
    write_zip,
)


def read_collected(toy):
    """Map each student id to its platform id, name, late flag and notebook text (False if there is none)."""
    submissions = {}
    for directory in toy.glob("submitted/*/toy"):
        origin, notebook_path = json.loads((directory / "collected.json").read_text()), directory / "toy.ipynb"
        submissions[directory.parent.name] = (
            origin["id"],
            origin["name"],
            origin["late"],
            notebook_path.exists() and notebook_path.read_text(),
        )
    return submissions


@pytest.fixture
def notebooks(toy):
    return [json.dumps(create_notebook(toy, "toy", why=f"Attempt {index}.")) for index in range(3)]


def test_collect_canvas_download(toy, notebooks):
    files = {
        "studentone_101_9001_toy.ipynb": notebooks[0],
        "studentone_101_9050_toy-1.ipynb": notebooks[1],
        "studentone_101_9051_notes.txt": "notes",
        "studentone_101_9060_toy-2.ipynb": notebooks[2][:500],
        "étudiantdeux_LATE_102_9002_hw_1_2_final (2).ipynb": notebooks[0],
        "étudiantdeux_LATE_102_9003_timestamp.txt": "2020-01-01 00:00:00 UTC",
        "LATE_anon_Xy3k9_9004_toy.ipynb": notebooks[0],
        "studentfour_104_link.html": "<a>",
        "__MACOSX/._studentone_101_9001_toy.ipynb": "",
        ".DS_Store": "",
        "readme.txt": "",
    }
    output = collect_files(toy, files)
    assert read_collected(toy) == {
        "studentone_101": ("101", "studentone", False, notebooks[1]),
        "étudiantdeux_102": ("102", "étudiantdeux", True, notebooks[0]),
        "anon_Xy3k9": ("Xy3k9", "anon", True, notebooks[0]),
        "studentfour_104": ("104", "studentfour", False, False),
    }
    assert (toy / "submitted/studentone_101/earlier/toy/1/toy.ipynb").read_text() == notebooks[0]
    assert not list(toy.glob("submitted/*/toy/timestamp.txt"))
    assert "studentfour_104_link.html" in output
    assert [line for line in output.splitlines() if "Not collected" in line] == [
        "Not collected: readme.txt (its name does not tell whose it is)."
    ]

    snapshot = read_tree(toy / "submitted")
    assert "0 new or changed" in collect_files(toy, files)
    assert read_tree(toy / "submitted") == snapshot
    results = grade_class(toy, "toy")
    assert get_scores(results["studentone_101"]) == {"shrink": 10, "twice": 5}
    assert "'toy-2.ipynb' is cut short" in results["studentone_101"]["notes"][0]
    assert results["studentfour_104"]["status"] == "unreadable"


def test_only_newer_readable_download_replaces_submission(toy, notebooks):
    collect_files(toy, {"one_101_9002_toy.ipynb": notebooks[1]})
    assert "is older" in collect_files(toy, {"one_101_9001_toy.ipynb": notebooks[0]})
    assert "cannot be graded" in collect_files(toy, {"one_LATE_101_9003_toy.pdf": "%PDF"})
    assert read_collected(toy) == {"one_101": ("101", "one", False, notebooks[1])}
    collect_files(toy, {"renamed_LATE_101_9004_toy.ipynb": notebooks[2]})
    assert read_collected(toy) == {"one_101": ("101", "renamed", True, notebooks[2])}
    assert {path.read_text() for path in toy.glob("submitted/*/earlier/toy/*/toy.*")} == {*notebooks[:2], "%PDF"}


def test_scratch_notebook_does_not_replace_complete_notebook(toy, notebooks):
    scratch = json.dumps({"cells": [create_code_cell("def twice(v):\n    return v")]})
    collect_files(toy, {"one_101_9001_toy.ipynb": notebooks[0], "one_101_9002_scratch.ipynb": scratch})
    assert load_directory(
        toy / "submitted/one_101/toy", Course(toy).load_release("toy"), Course(toy).settings
    ).answer_digests["why"]


@pytest.mark.parametrize(
    ("file_names", "expected_names"),
    [
        (["a_2027_11_toy.ipynb", "b_2027_12_toy.ipynb"], {"a_2027_11", "b_2027_12"}),
        (["a/toy.ipynb", "a/toy_final.ipynb", "a/old.ipynb"], {"a"}),
    ],
)
def test_ambiguous_plain_file_names_identify_students(file_names, expected_names):
    files = identify_files(dict.fromkeys(file_names, Path()), "toy", KnownIdentifiers())
    assert {file.origin.name for file in files.values()} == expected_names


@pytest.mark.parametrize("separator", ["/", "_/", "_"])
def test_collect_moodle_download(toy, notebooks, separator):
    notebooks_by_prefix = {"Étudiant d'Un_11": notebooks[0], "Same Name_12": notebooks[1], "Same Name_13": notebooks[2]}
    collect_files(
        toy,
        {
            f"{prefix}_assignsubmission_file{separator}my_1_2_toy.ipynb": notebook
            for prefix, notebook in notebooks_by_prefix.items()
        },
    )
    assert read_collected(toy) == {
        "Étudiant_d_Un": ("11", "Étudiant d'Un", False, notebooks[0]),
        "Same_Name_12": ("12", "Same Name", False, notebooks[1]),
        "Same_Name_13": ("13", "Same Name", False, notebooks[2]),
    }


@pytest.mark.parametrize("parent_prefix", ["", "week 3/"])
def test_collect_plain_directory(toy, tmp_path, notebooks, parent_prefix):
    names = ["s1.ipynb", "toy_s2.IPYNB", "s3/work/mine.ipynb", "lab_2027_11_s4.ipynb", "s5/toy/toy.ipynb", "s7.pdf"]
    for name in names:
        (path := tmp_path / "download" / f"{parent_prefix}{name}").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(notebooks[0])
    (tmp_path / "download/s6.ipynb").symlink_to(toy / "solutions/toy/toy.ipynb")
    output = run_program(toy, "proxlab", "collect", "toy", tmp_path / "download").output
    student_ids = ["s1", "s2", "s3", "lab_2027_11_s4", "s5"]
    assert read_collected(toy) == {student_id: ("", student_id, False, notebooks[0]) for student_id in student_ids}
    assert f"Not collected: {parent_prefix}s7.pdf" in output
    assert "Not collected: s6.ipynb (it is a link)" in output


def test_unsafe_archive_is_rejected_without_extraction(toy, notebooks):
    def get_collect_error(files):
        return get_error_line(
            toy, "collect", "toy", write_zip(toy / "download.zip", {"s1.ipynb": notebooks[0]} | files)
        )

    for name in ("../s2.ipynb", f"{toy}/s2.ipynb", "a\\..\\..\\s2.ipynb", "C:/s2.ipynb"):
        assert "leads outside" in get_collect_error({name: notebooks[0]})
    configure_course(toy, file_mb=1)
    assert "times its own size" in get_collect_error({"s2.ipynb": bytes(5_000_000)})
    configure_course(toy, download_mb=1)
    assert "The limits are" in get_collect_error({"s2.ipynb": bytes(2_000_000)})
    assert "neither a directory nor" in get_error_line(toy, "collect", "toy", "nbgrader_config.py")
    assert "Save the sheet as CSV" in get_error_line(
        toy, "collect", "toy", write_zip(toy / "times.xlsx", {"xl/a.xml": notebooks[0]})
    )
    assert "No such file" in get_error_line(toy, "collect", "toy", "absent.zip")
    assert not (toy / "submitted").exists()


def test_collect_handles_nested_zips_unicode_names_and_resubmissions(toy, tmp_path, notebooks):
    zip_bytes = write_zip(
        tmp_path / "inner.zip", {"hw/mine.ipynb": notebooks[0], "hw/tools.py": "", "__MACOSX/._x": ""}
    ).read_bytes()
    files = {
        "शर्माअनु_101_9001_toy.ipynb": notebooks[0],
        "zipper_102_9002_hw.zip": zip_bytes,
        f"long_103_9003_{'é' * 200}.ipynb": notebooks[0],
        "broken_104_9004_hw.zip": zip_bytes[:50],
        "again_105_9005_toy.ipynb": notebooks[0],
        "again_105_9006_tools.py": "",
        "again_105_9007_toy-1.ipynb": notebooks[1],
    }
    assert "broken_104 has no notebook to grade" in collect_files(toy, files)
    notebooks_by_id = {entry[0]: entry[3] for entry in read_collected(toy).values()}
    assert notebooks_by_id == {
        "101": notebooks[0],
        "102": notebooks[0],
        "103": notebooks[0],
        "104": False,
        "105": notebooks[1],
    }
    assert {path.parts[-3] for path in toy.glob("submitted/*/toy/tools.py")} == {"zipper_102", "again_105"}

    plain_files = {
        "ann_2027-03-02.ipynb": notebooks[1],
        "ann_2027-03-01.ipynb": notebooks[0],
        "bo.ipynb.json": notebooks[2],
    }
    collect_files(toy, plain_files | {"cy.zip": zip_bytes})
    assert [read_collected(toy)[name][3] for name in ("ann", "bo", "cy")] == [notebooks[1], notebooks[2], notebooks[0]]
    assert (toy / "submitted/ann/earlier/toy/1/toy.ipynb").read_text() == notebooks[0]


def test_long_file_names_parse_quickly(toy, notebooks):
    names = [f"a_1_2_{'-' * 200}x.py", f"{'é' * 100} x.ipynb", f"a_1_4_{'1_' * 100}.png"]
    assert "Collected 1 students" in collect_files(toy, dict.fromkeys([*names, "a_1_3_toy.ipynb"], notebooks[0]))


def test_blackboard_download_error_names_the_platform(toy, notebooks):
    stems = [f"Lab 2_{login}_attempt_2027-03-01-10-15-00" for login in ("ann", "bea")]
    files = {f"{stem}{suffix}": notebooks[0] for stem in stems for suffix in (".txt", "_toy.ipynb")}
    assert "Blackboard" in get_error_line(toy, "collect", "toy", write_zip(toy / "download.zip", files))
    assert not (toy / "submitted").exists()


def test_collect_removes_the_temporary_directory_of_a_killed_run(toy, notebooks):
    (toy / ".proxlab/collect-killed/download").mkdir(parents=True)
    collect_files(toy, {"ann.ipynb": notebooks[0]})
    assert not list(toy.glob(".proxlab/collect-*"))
