"""Tests that the roster, manually copied directories, Canvas and Moodle resolve to one record per student."""

import csv
import io
import json

import pytest

from tests.tools import (
    collect_files,
    create_notebook,
    create_toy_submission,
    edit_file,
    enter_mark,
    export_totals,
    grade_class,
    open_gradebook,
    read_auto_scores,
    run_program,
    run_proxlab,
    write_submission,
)

MOODLE_HEADER = "Identifier,Full name,Email address,Status,Group,Grade,Maximum Grade\n"
CANVAS_HEADER = "Student,ID,SIS Login ID,Section,toy (8)\nPoints Possible,,,,20\n"


def add_students(toy, **students):
    with open_gradebook(toy) as gradebook:
        for student_id, details in students.items():
            gradebook.add_student(student_id, **details)


def create_details(first_name, last_name, **details):
    return {"first_name": first_name, "last_name": last_name, **details}


def list_submitted_ids(toy):
    return sorted(path.parent.name for path in toy.glob("submitted/*/toy"))


def fill_sheet(toy, sheet, column):
    """Return `column` of `sheet` as it is after the upload, and the command's output."""
    (toy / "sheet.csv").write_text(sheet)
    output = run_proxlab(toy, "export", "toy", "--into", "sheet.csv", "-o", "filled.csv")
    with (toy / "filled.csv").open() as upload_file:
        key = "ID" if column != "Grade" else "Identifier"
        uploaded = {row[key]: row[column] for row in csv.DictReader(upload_file)}
    return [uploaded.get(row[key], row[column]) for row in csv.DictReader(io.StringIO(sheet))], output


def test_canvas_submissions_are_matched_to_roster(toy):
    add_students(
        toy, alee=create_details("Ann", "Lee", lms_user_id="101"), bbo=create_details("Bea", "Bo"), ANN={}, login={}
    )
    add_students(
        toy,
        twin1=create_details("Cy", "Ng"),
        twin2=create_details("Cy", "Ng"),
        other=create_details("Di", "Oz", lms_user_id="777"),
    )
    files = {
        f"{prefix}_900{prefix[-1]}_toy.ipynb": create_toy_submission(toy)
        for prefix in ("lee_101", "bobea_102", "ngcy_103", "ozdi_104", "x_105")
    }
    output = collect_files(toy, files)
    assert "Not matched: ngcy (Canvas 103) may be twin1 or twin2." in output
    assert "Not matched: bobea (Canvas 102) may be bbo." in output
    assert list_submitted_ids(toy) == ["alee", "bobea_102", "ngcy_103", "ozdi_104", "x_105"]
    assert "0 new or changed" in collect_files(toy, files)

    write_submission(toy, "toy", "ann", create_toy_submission(toy, 10).encode())
    grade_class(toy, "toy")
    rows = "A,101,alee,1,\nB,102,bbo,1,\nC,103,twin2,1,\nX,105,LOGIN,1,\nN,106,ann,1,\nT,107,twin1,1,\nO,108,other,1,\n"
    assert fill_sheet(toy, CANVAS_HEADER + rows, "toy (8)")[0] == ["20", *["15.00"] * 4, "10.00", "", ""]
    expected = dict.fromkeys(["alee", "bbo", "twin2", "login", "ozdi_104"], "15") | {"ANN": "10"}
    assert export_totals(toy) == expected | {"twin1": "missing", "other": "missing"}
    run_program(toy, "nbgrader", "export")
    assert ",alee,Lee,Ann,,15.0," in (toy / "grades.csv").read_text()


def test_roster_added_after_marking_merges_students_unless_marks_conflict(toy):
    notebook = json.dumps(create_notebook(toy, "toy", plot=""))
    collect_files(toy, {"leeann_101_9001_toy.ipynb": notebook, "bobea_102_9002_toy.ipynb": notebook})
    write_submission(toy, "toy", "bbo", notebook.encode())
    for student_id, points in zip(grade_class(toy, "toy"), (1, 2, 3), strict=True):
        enter_mark(toy, "toy", student_id, "why", points, "Fine.")
        enter_mark(toy, "toy", student_id, "plot", 0)
    add_students(toy, alee={"lms_user_id": "101"})
    with open_gradebook(toy) as notebook:
        notebook.update_or_create_student("bbo", lms_user_id="102")
    assert export_totals(toy) == {"alee": "18", "bbo": "16", "bobea_102": "17"}
    output = run_proxlab(toy, "export", "toy", "-o", "grades.csv")
    assert "Not merged: bobea_102 is bbo, but they have different marks in 'toy'." in output
    grades, output = fill_sheet(toy, f"{CANVAS_HEADER}A,101,,1,\nB,102,,1,\n", "toy (8)")
    assert (grades, "B is both bbo and bobea_102" in output) == (["20", "18.00", ""], True)
    assert "Fine." in (toy / "feedback/alee/toy/toy.html").read_text()

    enter_mark(toy, "toy", "bbo", "why", None)
    assert export_totals(toy) == {"alee": "18", "bbo": "17"}


@pytest.mark.parametrize("platform", ["Canvas", "Moodle"])
def test_marks_are_preserved_after_deanonymization(toy, platform):
    add_students(toy, alee=create_details("Ann", "Lee", lms_user_id="101"))
    anonymous_prefixes, named_prefixes, new_student_id = {
        "Canvas": (["anon_Ab1_9001_", "anon_Cd2_9002_"], ["leeann_101_9001_", "bobea_102_9002_"], "bobea_102"),
        "Moodle": (
            [f"Participant_{platform_id}_assignsubmission_file/" for platform_id in (11, 12)],
            ["Ann Lee_11_assignsubmission_file/", "Bea Bo_12_assignsubmission_file/"],
            "Bea_Bo",
        ),
    }[platform]
    notebooks = [json.dumps(create_notebook(toy, "toy", why=explanation)) for explanation in ("One.", "Two.")]
    collect_files(
        toy, {f"{prefix}toy.ipynb": notebook for prefix, notebook in zip(anonymous_prefixes, notebooks, strict=True)}
    )
    for points, student_id in enumerate(grade_class(toy, "toy"), 1):
        enter_mark(toy, "toy", student_id, "why", points)
        enter_mark(toy, "toy", student_id, "plot", 2)
    for prefixes in (named_prefixes, anonymous_prefixes):
        collect_files(
            toy, {f"{prefix}toy.ipynb": notebook for prefix, notebook in zip(prefixes, notebooks, strict=True)}
        )
        assert export_totals(toy) == {"alee": "18", new_student_id: "19"}


def test_moodle_team_grade_applies_to_each_member(toy):
    add_students(toy, alee={"email": "Ann@example.org"})
    teams = {"Team 1_12_assignsubmission_file/": 15, "RD_11_assignsubmission_file/": 5}
    collect_files(
        toy, {f"{directory}toy.ipynb": create_toy_submission(toy, points) for directory, points in teams.items()}
    )
    grade_class(toy, "toy")
    rows = [
        ("Ann Lee", "ann", "Team_1"),
        ("Bea Bo", "bea", "Team_1"),
        ("Cy Ng", "cy", "Team 2"),
        ("Di Oz", "di", "R&D"),
    ]
    sheet = "".join(
        f"Participant {platform_id},{name},{login}@example.org,,{team},,20\n"
        for platform_id, (name, login, team) in enumerate(rows, 10)
    )
    assert fill_sheet(toy, MOODLE_HEADER + sheet, "Grade")[0] == ["15.00", "15.00", "", "5.00"]
    assert export_totals(toy) == {"alee": "15", "Bea_Bo": "15", "Di_Oz": "5"}

    add_students(toy, bbo=create_details("Beatrice", "Bo", email="bea@example.org"))
    run_proxlab(toy, "close", "toy")
    grades, output = fill_sheet(toy, MOODLE_HEADER + sheet.replace("Team 2", "Team_1"), "Grade")
    assert (grades[2], "Cy Ng is in another team than when" in output) == ("", True)
    assert export_totals(toy) == {"alee": "15", "bbo": "15", "Cy_Ng": "missing", "Di_Oz": "5"}


def test_moodle_teams_with_escaped_names_and_the_default_group(toy):
    directories = {"Q amp; A_1": 15, "x lt; y_2": 10, "QA_3": 5, "Default group": 10}
    files = {
        f"{name}_assignsubmission_file/toy.ipynb": create_toy_submission(toy, points)
        for name, points in directories.items()
    }
    assert "Not collected" not in collect_files(toy, files)
    grade_class(toy, "toy")
    teams = ["Q & A", "x < y", "QA", "Q&A", "Default group", "Default group"]
    rows = "".join(f"Participant {index},Student {'ABCDEF'[index]},,,{team},,20\n" for index, team in enumerate(teams))
    assert fill_sheet(toy, MOODLE_HEADER + rows, "Grade")[0] == ["15.00", "10.00", "5.00", "", "10.00", "10.00"]
    assert "the default group has none): Default_group." in run_proxlab(toy, "feedback", "toy", "-o", "feedback.zip")


def test_moodle_duplicate_names_match_by_email_and_mismatched_name_is_skipped(toy):
    add_students(
        toy,
        lee1=create_details("Ann", "Lee", email="one@example.org"),
        lee2=create_details("Ann", "Lee", email="two@example.org"),
    )
    points_by_prefix = {"Ann Lee_11": 15, "Ann Lee_12": 10, "Bea OBo_13": 5, "Someone Else_14": 5}
    assert "may be lee1 or lee2" in collect_files(
        toy,
        {
            f"{prefix}_assignsubmission_file/toy.ipynb": create_toy_submission(toy, points)
            for prefix, points in points_by_prefix.items()
        },
    )
    grade_class(toy, "toy")
    rows = [(11, "Ann Lee", "two"), (12, "Ann Lee", "one"), (13, "Bea O'Bo", "bea"), (14, "Cy Ng", "cy")]
    sheet = "".join(
        f"Participant {platform_id},{name},{login}@example.org,,,,20\n" for platform_id, name, login in rows
    )
    grades, output = fill_sheet(toy, MOODLE_HEADER + sheet, "Grade")
    assert (grades, "Not in the sheet: Someone_Else." in output) == (["15.00", "10.00", "5.00", ""], True)
    assert export_totals(toy) == {"lee1": "10", "lee2": "15", "Bea_OBo": "5", "Someone_Else": "5"}


def test_canvas_group_grade_applies_to_each_member(toy):
    individual_files = {
        f"{prefix}_9001_toy.ipynb": create_toy_submission(toy) for prefix in ("aann_101", "bbo_LATE_102")
    }
    (toy / "groups.csv").write_text(
        "name,canvas_user_id,user_id,login_id,sections,group_name\n"
        "Cy Ng,103,,cng,A,Team A\nDi Oz,104,,doz,A,Team A\nA Ann,101,,aann,A,Tutorial\nEd Wu,105,,ewu,A,Tutorial\n"
    )
    assert "1 flagged late" in collect_files(
        toy, individual_files | {"teama_103_9002_toy.ipynb": create_toy_submission(toy, 10)}, "groups.csv"
    )
    grade_class(toy, "toy")
    rows = "".join(f"N,{platform_id},,1,\n" for platform_id in range(101, 106))
    assert fill_sheet(toy, CANVAS_HEADER + rows, "toy (8)")[0] == ["20", "15.00", "15.00", "10.00", "10.00", ""]
    assert "No submission shares enough" in (toy / "reports/toy.html").read_text()

    add_students(toy, doz=create_details("Di", "Oz", lms_user_id="104"), stranger={"lms_user_id": "12"})
    edit_file(toy / "groups.csv", "Tutorial", "Team_12")
    collect_files(
        toy,
        {
            "teama_104_9003_toy.ipynb": create_toy_submission(toy, 5),
            "team_12_105_9004_toy.ipynb": create_toy_submission(toy, 5),
        },
        "groups.csv",
    )
    grade_class(toy, "toy")
    assert fill_sheet(toy, CANVAS_HEADER + rows, "toy (8)")[0] == ["20", "15.00", "15.00", "5.00", "5.00", "5.00"]
    assert (export_totals(toy)["stranger"], len(export_totals(toy))) == ("missing", 6)


def test_nbgrader_autograde_uses_roster_id(toy):
    add_students(toy, ANN={})
    write_submission(toy, "toy", "ann", create_toy_submission(toy).encode())
    run_program(toy, "nbgrader", "autograde", "toy")
    assert list(read_auto_scores(toy, "toy")) == list_submitted_ids(toy) == ["ANN"]


ROSTERS = {
    "a list": "Class of 2027\n\nID;First name;Last name;LMS user id\nalee;Ann;Lée;101\n../x;A;B;1\n",
    "Canvas's gradebook": CANVAS_HEADER + '"Lée, Ann",101,alee,1,\n"Student, Test",999,,1,\nX,102,../x,1,\n',
    "Canvas's separate names": "LastName,FirstName,ID,SIS Login ID,Section,toy (8)\nLée,Ann,101,alee,1,\n"
    f"Student,Test,999,{'0f' * 20},1,\nA,B,102,../x,1,\n",
}


@pytest.mark.parametrize("roster_format", ROSTERS)
def test_roster_import_accepts_common_formats(toy, roster_format):
    collect_files(toy, {"lee_101_9001_toy.ipynb": create_toy_submission(toy)})
    (toy / "roster.csv").write_text(ROSTERS[roster_format], "utf-8-sig")
    output = run_proxlab(toy, "roster", "roster.csv")
    assert (output.count("Left out"), list_submitted_ids(toy)) == (1, ["alee"])
    with open_gradebook(toy) as gradebook:
        assert [(student.id, student.first_name, student.last_name) for student in gradebook.students] == [
            ("alee", "Ann", "Lée")
        ]


@pytest.mark.parametrize("name", ["José Muñoz", "Søren Kjær", "François Lefèvre"])
def test_cp1252_worksheet_matches_accented_name(toy, name):
    add_students(toy, s1=create_details(*name.split(), email="other@example.org"))
    (toy / "sheet.csv").write_text(f"{MOODLE_HEADER}Participant 1,{name},a@example.org,,,,20\n", "cp1252")
    output = collect_files(toy, {f"{name}_1_assignsubmission_file/toy.ipynb": create_toy_submission(toy)}, "sheet.csv")
    assert (f"s1 is taken for {name} by name alone" in output, list_submitted_ids(toy)) == (True, ["s1"])


def test_duplicate_name_without_submission_and_shared_email_do_not_match(toy):
    add_students(toy, alee=create_details("Ann", "Lee"))
    rows = [(1, "Ann Lee", "one"), (2, "Ann Lee", "two"), (3, "Bea Bo", "none"), (4, "Cy Ng", "none")]
    sheet = "".join(
        f"Participant {platform_id},{name},{login}@example.org,,,,20\n" for platform_id, name, login in rows
    )
    (toy / "sheet.csv").write_text(MOODLE_HEADER + sheet)
    files = {
        f"{prefix}_assignsubmission_file/toy.ipynb": create_toy_submission(toy)
        for prefix in ("Ann Lee_2", "Bea Bo_3", "Cy Ng_4")
    }
    assert "Not matched: Ann Lee (Moodle 2) may be alee." in collect_files(toy, files, "sheet.csv")
    assert list_submitted_ids(toy) == ["Ann_Lee_2", "Bea_Bo", "Cy_Ng"]
