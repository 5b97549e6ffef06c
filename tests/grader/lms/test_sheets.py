"""Tests of sheet encodings and of the submission times in Moodle's worksheet."""

from datetime import datetime

import pytest

from proxlab.exceptions import UserError
from proxlab.gradebook.student_names import sanitize_name
from proxlab.lms.registry import parse_sheet

WESTERN_NAMES = ["François Côté", "José Muñoz", "Søren Kjær", "Zoë Müller", "João Conceição", "Hélène Noël"]
NAMES_BY_ENCODING = {
    "utf-8": [*WESTERN_NAMES, "Łukasz Żak", "Şule Çelik", "Nguyễn Thị", "Иван Петров", "学生 一"],
    "utf-8-sig": WESTERN_NAMES,
    "utf-16": WESTERN_NAMES,
    "utf-16-le": WESTERN_NAMES,
    "cp1252": WESTERN_NAMES,
}
ENGLISH_HEADER = "Identifier,Full name,Status,Grade,Maximum grade,Last modified (submission),Last modified (grade)"
GERMAN_HEADER = "ID,Name,Status,Bewertung,Bestwertung,Geändert (Abgabe),Geändert (Bewertung)"


def assert_roster_round_trips(path, names, encoding):
    text = "id,name\n" + "".join(f"s{index},{name}\n" for index, name in enumerate(names))
    path.write_bytes(text.encode(encoding))
    parsed = parse_sheet(path)
    assert [row.name for row in parsed.rows] == names
    assert parsed.sheet.encode_rows([parsed.sheet.raw_header, *parsed.sheet.body]) == path.read_bytes()


def read_times(path, text, column_title=None):
    path.write_text(text)
    parsed = parse_sheet(path)
    return [time.submitted_at for time in parsed.platform.read_times(parsed.sheet, parsed.rows, "UTC", column_title)]


@pytest.mark.parametrize("encoding", NAMES_BY_ENCODING)
@pytest.mark.parametrize("ascii_count", [2, 30, 300])
def test_roster_with_few_accented_names_round_trips(tmp_path, encoding, ascii_count):
    names = NAMES_BY_ENCODING[encoding]
    for name in names:
        for accented_names in ([name], [name, names[0]]):
            roster = ["Ann Lee", *accented_names, *["Bea Brown"] * ascii_count]
            assert_roster_round_trips(tmp_path / "roster.csv", roster, encoding)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Иван Петров", "Анна Смирнова", "Олег Кузнецов"]),
        ("cp932", ["山田 太郎", "佐藤 花子", "鈴木 一郎", "高橋 美咲", "渡辺 翔太", "伊藤 陽菜"]),
        ("gb18030", ["王小明", "张伟", "李国华"]),
        ("cp949", ["김민수", "이서연", "박지훈"]),
    ],
)
def test_roster_in_legacy_encoding_round_trips(tmp_path, encoding, names):
    assert_roster_round_trips(tmp_path / "roster.csv", names * 10, encoding)


@pytest.mark.parametrize(
    ("header", "status", "expected_seconds"),
    [
        (ENGLISH_HEADER, "Submitted for grading -  - ", 0),
        (ENGLISH_HEADER, "Submitted for grading - 7 secs late -  - ", 7),
        (ENGLISH_HEADER, "Submitted for grading - 3 mins 1 sec late", 1),
        (ENGLISH_HEADER, "Submitted for grading - 1 day late", 0),
        (GERMAN_HEADER, "Zur Bewertung abgegeben - 7 Sekunden zu spät", 59),
        (GERMAN_HEADER, "Zur Bewertung abgegeben - Verlängert bis 5. März 2027 12:00", 0),
    ],
)
def test_moodle_status_supplies_the_seconds(tmp_path, header, status, expected_seconds):
    text = f"{header}\nParticipant 1,Ann Lee,{status},,20,2027-03-01 12:00,-\n"
    assert read_times(tmp_path / "sheet.csv", text) == [datetime(2027, 3, 1, 12, 0, expected_seconds)]


def test_submission_time_is_read_from_translated_worksheet_with_marking_workflow(tmp_path):
    header = GERMAN_HEADER.replace("Bestwertung", "Bestwertung,Bewertungsstatus,Änderbar")
    text = f"{header}\nTeilnehmer/in1,Ann Lee,Abgegeben,,20,Unbewertet,Ja,01.03.2027 12:00,04.03.2027 08:00\n"
    assert read_times(tmp_path / "sheet.csv", text) == [datetime(2027, 3, 1, 12)]


def test_single_translated_time_column_requires_column_option(tmp_path):
    text = f"{GERMAN_HEADER}\nTeilnehmer/in1,Ann Lee,Abgegeben,,20,,04.03.2027 08:00\n"
    with pytest.raises(UserError, match="--column"):
        read_times(tmp_path / "sheet.csv", text)
    assert read_times(tmp_path / "sheet.csv", text, "Geändert (Abgabe)") == [None]


@pytest.mark.parametrize(
    "text",
    [
        "id,first_name,last_name,number,year\ns01,Ann,Lee,4711,2\ns02,Bea,Brown,4712,2\n",
        "id,name,year\ns01,Ann Lee,2\ns02,Bea Brown,2\n",
        "student,days,attempt\ns01,3,1\ns02,0,1\n",
        "id,name,Group (2027)\ns01,Ann Lee,A\ns02,Bea Brown,B\n",
    ],
)
def test_list_that_resembles_a_platforms_sheet_keeps_its_ids(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    assert [row.logins for row in parse_sheet(tmp_path / "list.csv").rows] == [["s01"], ["s02"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,name\n", "no rows below its header"),
        ("id,name\ns01,A\0\n", "is not a CSV file. Save"),
    ],
)
def test_unusable_sheet_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "sheet.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        parse_sheet(tmp_path / "sheet.csv")


def test_invalid_moodle_maximum_is_named(tmp_path):
    rows = "Participant 1,Ann Lee,,,20,-,-\nParticipant 2,Bea Brown,,,#REF!,-,-\n"
    (tmp_path / "sheet.csv").write_text(f"{ENGLISH_HEADER}\n{rows}")
    parsed = parse_sheet(tmp_path / "sheet.csv")
    with pytest.raises(UserError, match="'Maximum grade' has '20', '#REF!'"):
        parsed.platform.find_grade_column(parsed.sheet, parsed.rows, "toy", [], None)


def test_typographic_apostrophe_stays_in_a_name():
    assert sanitize_name("O’Neil") == "O'Neil"
