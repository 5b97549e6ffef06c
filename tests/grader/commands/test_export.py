import csv
import io
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxlab.lms.sheet import escape_formula
from tests.tools import (
    create_notebook,
    enter_mark,
    get_error_line,
    grade_class,
    open_gradebook,
    run_program,
    run_proxlab,
    write_submission,
)

CANVAS_ROWS = [
    ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Quiz (7)", "Lab 1: Toy (8)", "Current Score"],
    ["", "", "", "", "", "", "Manual Posting", ""],
    ["    Points Possible", "", "", "", "", "5.00", "50.00", "(read only)"],
    ["Final, Élève", "1", "007", "e1", "A", "4.50", "", "90.00"],
    ["Zero, Élève", "2", "008", "e2", "A", "", "", ""],
    ["Unmarked, Élève", "3", "009", "e3", "A", "EX", "", ""],
    ["Unreadable, Élève", "4", "010", "e4", "A", "1.00", "", ""],
    ["Absent, Élève", "5", "011", "e5", "A", "", "", ""],
]
MOODLE_ROWS = [
    ["ID", "Vollständiger Name", "Status", "Gruppe", "Bewertung", "Bestwertung", "Bewertung kann geändert werden"],
    *([f"Teilnehmer/in{row[1]}", row[0], "Zur Bewertung abgegeben", "3", "", "50,00", "Ja"] for row in CANVAS_ROWS[3:]),
]


@pytest.fixture
def marked_course(original_course, tmp_path):
    return shutil.copytree(original_course, tmp_path / "course")


@pytest.fixture(scope="module")
def original_course(built_toy, tmp_path_factory):
    toy = shutil.copytree(built_toy, tmp_path_factory.mktemp("export") / "course")
    blank_notebook = (toy / "release/toy/toy.ipynb").read_bytes()
    for student_id, notebook in {
        "final": create_notebook(toy, "toy"),
        "zero": blank_notebook,
        "unmarked": create_notebook(toy, "toy"),
    }.items():
        write_submission(toy, "toy", student_id, notebook)
    write_submission(toy, "toy", "unreadable", b"%PDF")
    grade_class(toy, "toy")
    enter_mark(toy, "toy", "final", "plot", 2)
    enter_mark(toy, "toy", "final", "why", 0.5)
    with open_gradebook(toy) as gradebook:
        gradebook.add_student("absent", first_name="=1+1")
    return toy


def write_origins(toy, platform):
    """Record `platform` as the origin of each submission."""
    for platform_id, student_id in enumerate(["final", "zero", "unmarked", "unreadable"], 1):
        origin = {"platform": platform, "id": str(platform_id), "name": f"{student_id}, élève"}
        (toy / "submitted" / student_id / "toy/collected.json").write_text(json.dumps(origin))


def encode_csv(rows, encoding="utf-8", separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().encode(encoding)


def replace_grades(rows, column, *grades):
    """Return a copy of `rows` with `grades` in `column` of the five student rows."""
    updated_rows = [list(row) for row in rows]
    for row, value in zip(updated_rows[-5:], grades, strict=False):
        row[column] = value
    return updated_rows


def select_cells(rows, columns, *row_indexes):
    """Return the header and the rows at `row_indexes`, reduced to `columns`."""
    return [[rows[index][column] for column in columns] for index in (0, *row_indexes)]


def fill_sheet(toy, sheet, *arguments):
    """Export the grades into `sheet`, and return the upload file's bytes and the command's output."""
    (toy / "sheet.csv").write_bytes(sheet)
    output = run_proxlab(toy, "export", "toy", "--into", "sheet.csv", "-o", "filled.csv", *arguments)
    return (toy / "filled.csv").read_bytes(), output


def test_export_distinguishes_zero_from_missing_grade(marked_course):
    write_origins(marked_course, "Canvas")
    run_program(marked_course, "proxlab", "export", "toy", "-o", "grades.csv")
    assert (marked_course / "grades.csv").read_text().splitlines() == [
        "student,name,platform_id,status,shrink,twice,plot,why,days_late,penalty,total,max",
        "absent,'=1+1,,missing,,,,,,,,20",
        'final,"final, élève",1,graded,10,5,2,0.5,0,0,17.5,20',
        'unmarked,"unmarked, élève",3,unmarked,10,5,,,0,,,20',
        'unreadable,"unreadable, élève",4,unreadable,,,,,,,,20',
        'zero,"zero, élève",2,graded,0,0,0,0,0,0,0,20',
    ]


@pytest.mark.parametrize("dialect", [("utf-8", ","), ("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_canvas_upload_preserves_encoding_and_separator(marked_course, dialect):
    write_origins(marked_course, "Canvas")
    upload, output = fill_sheet(marked_course, encode_csv(CANVAS_ROWS, *dialect))
    assert upload == encode_csv(
        select_cells(replace_grades(CANVAS_ROWS, 6, "43.75", "0.00"), [*range(5), 6], 3, 4), *dialect
    )
    assert [line.split(",")[0] for line in output.splitlines() if "Left blank" in line] == [
        f"Left blank: {name}" for name in ("Unmarked", "Unreadable", "Absent")
    ]


def test_export_fills_german_moodle_worksheet_with_title_row(marked_course):
    write_origins(marked_course, "Moodle")
    rows = [["Bewertungen", "", ""], [], *MOODLE_ROWS]
    upload, _ = fill_sheet(marked_course, encode_csv(rows, "utf-8-sig", ";"))
    assert upload == encode_csv(
        select_cells(replace_grades(MOODLE_ROWS, 4, "43,75", "0,00"), [0, 1, 4], 1, 2), "utf-8-sig", ";"
    )


def test_export_fills_moodle_worksheet_with_reordered_columns(marked_course):
    write_origins(marked_course, "Moodle")
    rows = [["Maximum Grade", "Identifier", "Full name", "Grade"]]
    rows += [["10.000", f"Participant {row[1]}", row[0], ""] for row in CANVAS_ROWS[3:]]
    assert fill_sheet(marked_course, encode_csv(rows))[0] == encode_csv(
        select_cells(replace_grades(rows, 3, "8.75", "0.00"), [1, 2, 3], 1, 2)
    )


def test_moodle_team_id_does_not_match_participant_id(marked_course):
    write_origins(marked_course, "Moodle")
    rows = [
        MOODLE_ROWS[0],
        *([*row[:3], "final, élève" if row[0][-1] in "35" else "", *row[4:]] for row in MOODLE_ROWS[1:]),
    ]
    (marked_course / "submitted/unmarked/toy/collected.json").unlink()
    expected = select_cells(replace_grades(rows, 4, "", "0,00", "43,75", "", "43,75"), [0, 1, 4], 2, 3, 5)
    assert fill_sheet(marked_course, encode_csv(rows))[0] == encode_csv(expected)


@pytest.mark.parametrize(
    ("titles", "expected_title"),
    [
        (["Toy reading quiz (7)", "Homework 2 (8)"], None),
        (["Week 3: toy (7)", "Homework 2 (8)"], None),
        (["Quiz (7)", "Homework 2 (8)"], None),
        (["Quiz (7)"], None),
        (["TOY (7)", "Toy resit (8)"], "TOY (7)"),
    ],
)
def test_graded_column_is_overwritten_only_on_exact_title_match(marked_course, titles, expected_title):
    write_origins(marked_course, "Canvas")
    rows = [[*CANVAS_ROWS[0][:5], *titles], *(row[: 5 + len(titles)] for row in CANVAS_ROWS[1:])]
    (marked_course / "sheet.csv").write_bytes(encode_csv(rows))
    output = run_proxlab(
        marked_course, "export", "toy", "--into", "sheet.csv", "-o", "filled.csv", ok=bool(expected_title)
    )
    assert (f"rows of '{expected_title}'" if expected_title else "Choose with --column") in output


def test_ambiguous_column_requires_option_and_excused_grade_is_preserved(marked_course):
    write_origins(marked_course, "Canvas")
    rows = replace_grades(
        [[title.replace("Quiz", "toy resit") for title in CANVAS_ROWS[0]], *CANVAS_ROWS[1:]], 5, "", "EX"
    )
    (marked_course / "sheet.csv").write_bytes(encode_csv(rows))
    message = get_error_line(marked_course, "export", "toy", "--into", "sheet.csv", "-o", "filled.csv")
    assert "--column from: 'toy resit (7)', 'Lab 1: Toy (8)'" in message
    expected = select_cells(replace_grades(rows, 5, "4.38"), range(6), 3)
    assert fill_sheet(marked_course, encode_csv(rows), "--column", "Toy Resit")[0] == encode_csv(expected)


def test_moodle_ids_do_not_match_canvas_sheet(marked_course):
    write_origins(marked_course, "Moodle")
    (marked_course / "sheet.csv").write_bytes(encode_csv(CANVAS_ROWS))
    assert "No id in sheet.csv" in get_error_line(
        marked_course, "export", "toy", "--into", "sheet.csv", "-o", "filled.csv"
    )


def test_canvas_upload_omits_notes_unassigned_rows_and_the_test_student(marked_course):
    write_origins(marked_course, "Canvas")
    rows = [
        ["LastName", "FirstName", "ID", "SIS Login ID", "Section", "Notes", "Quiz (7)", "Toy (8)"],
        ["Points Possible", "", "", "", "", "", "5", "20"],
        ["=Final", "Élève", "1", "e1", "A", "A note", "4", "3"],
        ["Zero", "Élève", "2", "e2", "A", "", "4", "N/A"],
        ["Unmarked", "Élève", "3", "e3", "A", "", "4", "12"],
        ["Student", "Test", "9", "0f" * 20, "A", "", "", ""],
    ]
    upload, output = fill_sheet(marked_course, encode_csv(rows))
    assert upload == encode_csv([[*rows[0][:5], "Toy (8)"], ["'=Final", "Élève", "1", "e1", "A", "17.50"]])
    assert "Left as N/A: Zero, Élève" in output
    assert "Filled in 1 of 3 rows" in output


@pytest.mark.parametrize(
    "header",
    [
        "Identifier,Full name,Grade,Maximum grade,Marking workflow state,Grade can be changed,"
        "Last modified (submission),Online text,Last modified (grade),Feedback comments",
        "ID,Name,Bewertung,Bestwertung,Bewertungsstatus,Änderbar,Geändert (Abgabe),Text,Geändert (Bewertung),Kommentar",
    ],
    ids=["English", "German"],
)
def test_moodle_upload_omits_comments_and_ungraded_rows(marked_course, header):
    write_origins(marked_course, "Moodle")
    rows = [header.split(",")]
    for platform_id, name, comment in [(1, "Final, Élève", ""), (3, "Unmarked, Élève", "See me at 10:30")]:
        rows.append(
            [
                f"Participant {platform_id}",
                name,
                str(platform_id),
                "20",
                "x",
                "x",
                "1 March 2027 9:00",
                "",
                "-",
                comment,
            ]
        )
    upload, output = fill_sheet(marked_course, encode_csv(rows))
    columns = [0, 1, 2, 8] if "Identifier" in header else [0, 1, 2, 6, 8]
    rows[1][2] = "17.50"
    assert upload == encode_csv(select_cells(rows, columns, 1))
    assert "worksheet to Moodle first, and the feedback zip second" in output


@given(st.text('=+-@;a \t\n"'))
def test_escaped_name_never_starts_with_formula_prefix(name):
    assert not any(part.lstrip(' \t\n"').startswith(tuple("=+-@")) for part in escape_formula(name).split(";"))
