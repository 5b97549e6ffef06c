"""Tests of due dates, submission times and late penalties."""

from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxlab.gradebook.time_parser import AmbiguousTimeError, parse_time, to_naive_utc
from tests.tools import (
    collect_files,
    configure_course,
    create_toy_submission,
    export_totals,
    grade_class,
    open_gradebook,
    run_proxlab,
    write_submission,
)

DUE_DATE = "2027-03-01 23:59 Europe/Zurich"
TIME_TEXTS = """2027-03-02 16:15:00.000000 UTC | 2027-03-02T16:15Z | 2027-03-02 11:15 -0500 | 2027-03-02 11:15-05:00
    | 2027-03-02 08:15:00 PST | 2027-03-02 17:15 cet | 2027-03-02 17:15 UTC+1 | 2027/3/2 5:15 PM Europe/Zurich
    | 2027-03-02 21:45 GMT+5:30 | 02.03.2027 17:15 +01 | Mar 2, 2027 at 11:15am EST | 2 March 2027 4:15 pm utc
    | Dienstag, 2. März 2027, 17:15 europe/zurich | 2027-03-03 01:15 Asia/Tokyo"""
AMBIGUOUS_TIMES = {
    "2027-03-02 08:15": "names no time zone",
    "2027-03-02 UTC": "time of day",
    "02/03/2027 08:15 UTC": "day or its month",
    "2027-03-02 08:15 Europe/Zuerich": "unknown",
    "2027-03-02 08:15 IST": "several meanings",
    "2027-07-01 23:59 PST": "has PDT on that day",
    "2027-10-31 02:30 Europe/Zurich": "clocks change",
    "2027-13-02 08:15 UTC": "not a whole date",
    "March 2 08:15 UTC": "not a whole date",
}


@pytest.mark.parametrize("text", TIME_TEXTS.split("|"))
def test_parse_time_accepts_common_formats(text):
    assert to_naive_utc(parse_time(text)) == datetime(2027, 3, 2, 16, 15)


@pytest.mark.parametrize("text", AMBIGUOUS_TIMES)
def test_parse_time_rejects_ambiguous_time(text):
    with pytest.raises(AmbiguousTimeError, match=AMBIGUOUS_TIMES[text]):
        parse_time(text)


@given(
    st.datetimes(datetime(2001, 1, 1), datetime(2099, 1, 1)),
    st.integers(-48, 56),
    st.sampled_from(["%Y-%m-%d %H:%M:%S %z", "%Y-%m-%dT%H:%M:%S%z", "%A, %d %B %Y, %I:%M:%S %p %Z", "%d.%m.%Y %X %Z"]),
)
def test_formatted_time_round_trips(local_time, offset_quarter_hours, time_format):
    timestamp = local_time.replace(microsecond=0, tzinfo=timezone(timedelta(minutes=15 * offset_quarter_hours)))
    assert parse_time(timestamp.strftime(time_format)) == timestamp


def test_zone_abbreviation_in_exchange_timestamp_has_fixed_offset():
    assert to_naive_utc(parse_time("2027-07-01 10:00:00 MST", is_machine_generated=True)).hour == 17
    timestamp = parse_time("2027-01-05 10:00:00 CST", is_machine_generated=True, preferred_zone="Asia/Shanghai")
    assert to_naive_utc(timestamp).hour == 2


def write_timestamp(toy, student_id, timestamp):
    (toy / f"submitted/{student_id}/toy/timestamp.txt").write_text(timestamp)


def test_due_dates_and_extensions_determine_penalties(toy):
    configure_course(toy, late_percent_per_day=10)
    with open_gradebook(toy) as gradebook:
        gradebook.add_student("alee", lms_user_id="101")
    for student_id in ("timely", "late", "extended", "untimed"):
        write_submission(toy, "toy", student_id, create_toy_submission(toy, 10).encode())
    write_timestamp(toy, "timely", "2027-03-01 14:58:00.000001 PST")
    for student_id in ("late", "extended"):
        write_timestamp(toy, student_id, "2027-03-03 09:00:00 CET")
    assert "has no due date, so no grade is final" in run_proxlab(toy, "grade", "toy")
    assert set(export_totals(toy).values()) == {"late-unknown", "missing"}

    assert "needs the class's due date" in run_proxlab(toy, "due", "toy", DUE_DATE, "--student", "late", ok=False)
    assert "names no time zone" in run_proxlab(toy, "due", "toy", "2027-03-01 23:59", ok=False)
    assert run_proxlab(toy, "due", "toy", "2027-02-28", "17:59", "-0500") == (
        "'toy' is due on Sunday 2027-02-28 17:59:00 at UTC-05:00, which is Sunday 2027-02-28 22:59:00 UTC.\n"
    )
    for student_id in ("EXTENDED", "alee"):
        run_proxlab(toy, "due", "toy", "2027-03-03 08:00 UTC", "--student", student_id)
    assert "Nobody is called 'typo'" in run_proxlab(toy, "due", "toy", DUE_DATE, "--student", "typo", ok=False)
    run_proxlab(toy, "due", "toy", DUE_DATE.replace("2027", "2028"))
    run_proxlab(toy, "due", "toy", DUE_DATE)
    assert "alee has until Wednesday 2027-03-03 08:00:00 UTC" in run_proxlab(toy, "due", "toy")
    assert export_totals(toy)["alee"] == "missing"

    (toy / "times.csv").write_text("Times\n\nStudent;Handed in\nalee;Tuesday, 2 March 2027, 8:15 PM\n", "utf-8-sig")
    assert "--zone" in run_proxlab(toy, "collect", "toy", "times.csv", ok=False)
    collect_files(
        toy,
        {"leeann_LATE_101_9001_toy.ipynb": create_toy_submission(toy, 10)},
        "times.csv",
        "--zone",
        "America/New_York",
    )
    grade_class(toy, "toy")
    assert export_totals(toy) == {
        "timely": "10",
        "late": "8",
        "extended": "10",
        "alee": "10",
        "untimed": "late-unknown",
    }

    write_timestamp(toy, "timely", "2027-03-09 12:00:00 UTC")
    write_submission(toy, "toy", "extended", create_toy_submission(toy, 10, "changed").encode())
    write_timestamp(toy, "extended", "2027-03-03 09:00:00 UTC")
    assert (export_totals(toy)["timely"], export_totals(toy)["extended"]) == ("10", "outdated")
    with open_gradebook(toy) as gradebook:
        assert gradebook.find_submission("toy", "extended").timestamp == datetime(2027, 3, 3, 8)
    grade_class(toy, "toy")
    assert export_totals(toy)["extended"] == "9"

    (toy / "times.csv").write_text("student,time\ntimely,13/03/2027 10:00 UTC\nuntimed,01/03/2027 10:00 UTC\n")
    assert "--replace-times" in run_proxlab(toy, "collect", "toy", "times.csv")
    run_proxlab(toy, "collect", "toy", "times.csv", "--replace-times")
    assert (export_totals(toy)["timely"], export_totals(toy)["untimed"]) == ("0", "10")


def test_canvas_late_flags_apply_with_nbgrader_penalty_plugin(toy):
    with (toy / "nbgrader_config.py").open("a") as config:
        config.write("c.LateSubmissionPlugin.penalty_method = 'zero'\n")
    run_proxlab(toy, "due", "toy", DUE_DATE)
    collect_files(
        toy,
        {
            f"{prefix}_900{prefix[-1]}_toy.ipynb": create_toy_submission(toy)
            for prefix in ("a_1", "b_2", "c_3", "d_4", "e_LATE_5")
        },
    )
    resubmissions = {
        "b_LATE_2_9012_toy.ipynb": create_toy_submission(toy),
        "c_LATE_3_9013_toy-1.ipynb": create_toy_submission(toy),
    }
    collect_files(toy, {"c_LATE_3_9008_toy.ipynb": create_toy_submission(toy, remark="an idea that was dropped")})
    collect_files(toy, resubmissions | {"d_LATE_4_9014_toy-1.ipynb": create_toy_submission(toy, remark="changed")})
    grade_class(toy, "toy")
    assert export_totals(toy) == {"a_1": "15", "b_2": "15", "c_3": "15", "d_4": "late-unknown", "e_5": "late-unknown"}


WORKSHEETS = {
    "English": """Identifier,Full name,Status,Grade,Maximum Grade,Grade can be changed,Last modified (submission)
Participant 1,A,Submitted for grading,,20,Yes,"Monday, 1 March 2027, 11:30 PM"
Participant 2,B,Submitted for grading - 2 days 9 hours late,,20,Yes,"Thursday, 4 March 2027, 9:00 AM"
Participant 3,C,Draft (not submitted),,20,Yes,"Monday, 1 March 2027, 9:00 AM"
Participant 4,D,"Submitted for grading - Extension granted until: Friday, 5 March 2027, 12:00 PM",,20,Yes,{}
Participant 5,E,No submission - Assignment is overdue by: 3 days,,20,Yes,-
""".format('"Thursday, 4 March 2027, 9:00 AM"'),
    "German": """ID;Vollständiger Name;Status;Bewertung;Bestwertung;Änderbar;Zuletzt geändert (Abgabe);Zuletzt geändert
Teilnehmer/in1;A;Zur Bewertung abgegeben;;20,00;Ja;Montag, 1. März 2027, 23:30;-
Teilnehmer/in2;B;Zur Bewertung abgegeben - 2 Tage 9 Stunden zu spät;;20,00;Ja;Donnerstag, 4. März 2027, 09:00;-
Teilnehmer/in3;C;Entwurf (nicht abgegeben);;20,00;Ja;Montag, 1. März 2027, 09:00;-
Teilnehmer/in4;D;Zur Bewertung abgegeben - Verlängert bis Freitag, 5. März 2027, 12:00;;20,00;Ja;04.03.27 09:00;-
""",
}
WORKSHEETS["retyped"] = WORKSHEETS["English"].replace(" - ", " – ").replace(" ", "\xa0")


@pytest.mark.parametrize("language", WORKSHEETS)
def test_moodle_worksheet_supplies_submission_times(toy, language):
    configure_course(toy, late_percent_per_day=10)
    run_proxlab(toy, "due", "toy", DUE_DATE)
    collect_files(
        toy,
        {
            f"{prefix}_assignsubmission_file/toy.ipynb": create_toy_submission(toy, 10)
            for prefix in ("A_1", "B_2", "C_3", "D_4")
        },
    )
    grade_class(toy, "toy")
    assert set(export_totals(toy).values()) == {"late-unknown"}
    (toy / "sheet.csv").write_text(WORKSHEETS[language])
    assert "C: the work is a draft" in run_proxlab(toy, "collect", "toy", "sheet.csv", "--zone", "Europe/Zurich")
    assert export_totals(toy) == {"A": "10", "B": "7", "C": "late-unknown", "D": "10"}

    changed_files = {"A_1_assignsubmission_file/toy.ipynb": create_toy_submission(toy, 10, "changed")}
    assert "the time of A is that of their earlier work" in collect_files(
        toy, changed_files, "sheet.csv", "--zone", "+01:00"
    )
    grade_class(toy, "toy")
    assert export_totals(toy)["A"] == "late-unknown"
