"""Tests of the feedback page and the class report, as rendered in a browser."""

import base64
import re
import shutil
from datetime import UTC, datetime

import nbformat
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from msgspec.structs import replace

from proxlab.course.directory import Course
from proxlab.gradebook.grades import Mark, PenaltyRule, RubricItem, StudentGrade
from proxlab.models import Cell, Chart, CheckResult, Deduction, ExerciseResult, Failure, SubmissionResult
from proxlab.outputs import Output
from proxlab.reports.class_report import ClassGrades, render_class_report
from proxlab.reports.copies import CopyReport
from proxlab.reports.feedback import render_feedback_page
from proxlab.reports.feedback_notebook import render_feedback_notebook
from proxlab.status import RunStatus
from proxlab.submissions.origin import Origin
from tests.course import corpus
from tests.tools import (
    ROOT,
    collect_files,
    create_notebook,
    create_toy_submission,
    enter_mark,
    export_grades,
    grade_class,
    open_gradebook,
    run_proxlab,
    write_submission,
)

MISTAKE = "The step is <b>twice</b> too long."
WIDE_MARKDOWN = "|" + " a_long_column |" * 12 + "\n" + "|---" * 12 + "|\n\n$$" + "x + " * 60 + "1$$\n\n" + "word" * 50
SVG_BASE64 = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg" width="900" height="9"/>').decode()
# Find the text whose contrast with its background is under WCAG's level AA.
FIND_LOW_CONTRAST = """() => {
  const channels = colour => colour.match(/[\\d.]+/g).map(Number);
  const linear = c => c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4;
  const light = colour => [0.2126, 0.7152, 0.0722].reduce((sum, w, n) => sum + w * linear(channels(colour)[n]), 0.05);
  const getBackground = node => {
    const colour = getComputedStyle(node).backgroundColor;
    return channels(colour)[3] === 0 ? getBackground(node.parentElement) : colour;
  };
  return [...document.querySelectorAll("body *")].filter(node => {
    const style = getComputedStyle(node);
    const ratio = light(node.tagName === "text" ? style.fill : style.color) / light(getBackground(node));
    return [...node.childNodes].some(child => child.nodeType === 3 && child.data.trim())
      && ratio < 4.5 && 1 / ratio < 4.5;
  }).map(node => node.outerHTML);
}"""


@pytest.fixture(scope="module")
def release():
    return Course(ROOT).load_release("admm")


def create_grade(release, student_id="s1", **marks):
    """Return a grade with full marks, except for one mistake in the last exercise and the overrides in `marks`."""
    exercises = {
        name: ExerciseResult(max_score, [CheckResult("It runs.", max_score, True)])
        for name, max_score in release.exercises.items()
    }
    check_results = [CheckResult("It runs.", 10, True), CheckResult("It is right.", 10, False)]
    check_results.append(CheckResult("It is fast.", 10, False, blocking_title="It is right."))
    deduction = Deduction(Failure("z: expected 1, got 2.", MISTAKE, "print(z)  # see"), ["It is right."], 9)
    exercises["admm_ridge"] = ExerciseResult(30, check_results, deductions=[deduction])
    outputs = [Output.from_text("stdout", "\x1b[33mline\x1b[0m\n" * 60)]
    outputs.append(
        Output.from_text("text/html", '<p style="color: black">Ink</p><p style="background-color: #ffd">Tint')
    )
    cells = [
        Cell("code", "def f(x):\n    return 'a', 1  # " + "long" * 50, "admm_ridge_answer", outputs=outputs),
        Cell("markdown", f"{WIDE_MARKDOWN}\n\n![](data:image/svg+xml;base64,{SVG_BASE64})", "rho_sweep_written"),
    ]
    default_marks = {name: Mark(manual_score=max_score) for name, max_score in release.points.items()}
    default_marks |= {name: Mark(auto_score=exercise.score) for name, exercise in exercises.items()}
    return StudentGrade(
        student_id,
        SubmissionResult(RunStatus.COMPLETED, cells=cells, exercises=exercises),
        Origin(),
        default_marks | marks,
    )


def get_text(node):
    return " ".join(node.text.split())


def parse_summary(release, student_grade):
    """Return the feedback page's total, and each summary row's score with its reasons."""
    page = BeautifulSoup(render_feedback_page(release, student_grade), "html.parser")
    rows = [
        (get_text(part.select_one(".row .number")), list(map(get_text, part("li")))) for part in page.select(".part")
    ]
    return get_text(page.select_one(".total")), rows


def parse_notebook(release, student_grade):
    notebook = nbformat.reads(render_feedback_notebook(release, student_grade).decode(), 4)
    return [BeautifulSoup(MarkdownIt().enable("table").render(cell.source), "html.parser") for cell in notebook.cells]


def render_report(release, grades, directory):
    class_grades = ClassGrades(grades, grades, {}, release.points)
    copies = CopyReport([], [], [])
    return render_class_report(release, class_grades, copies, directory / "report.html", lambda _: directory)


def test_feedback_starts_with_deductions(browser, release):
    written_mark = Mark(manual_score=2, items=[RubricItem(2, r"Names $\rho$.")], comment=r"Say why \(u\).")
    student_grade = replace(
        create_grade(release, rho_sweep_written=written_mark), days_late=1, penalty_rule=PenaltyRule(0.1)
    )
    tab = browser.new_page(viewport={"width": 390, "height": 664})
    tab.set_content(render_feedback_page(release, student_grade))
    last_row_box = tab.locator(".part", has_text="Late by 1 day").bounding_box()
    assert last_row_box["y"] + last_row_box["height"] < 664
    for summary_text in (" ".join(tab.inner_text("body").split()), get_text(parse_notebook(release, student_grade)[0])):
        expected_order = [
            "78.3 / 100",
            "2 / 6",
            "+2 Names",
            "Say why",
            "21 / 30",
            f"−9 {MISTAKE}",
            "−8.7",
            "Full marks",
        ]
        assert re.search(".*".join(map(re.escape, expected_order)), summary_text)
    assert not any(name in " ".join(tab.locator("h2, #summary a").all_inner_texts()) for name in release.points)
    assert tab.locator("h2 math").count()
    assert sum("Say why $u$." in cell.text for cell in parse_notebook(release, student_grade)) == 2
    assert tab.locator("text=It runs. >> visible=true").count() == 0
    collapsed = [cell.details for cell in parse_notebook(release, student_grade) if "It runs." in cell.text]
    assert len(collapsed) == 3 and all("It runs." in element.text for element in collapsed)


ITEMS = [RubricItem(4, "Right."), RubricItem(-1, "*Vague*.")]
ITEM_ENTRIES = ["+4 Right.", "−1 Vague."]
MISSED_ITEMS = [RubricItem(2, "Names the <i>rate</i>.")]
MISSED_ENTRY = "0 Missed, worth 2: Names the <i>rate</i>."
RUBRICS = {
    "items": (Mark(manual_score=3, items=ITEMS), ITEM_ENTRIES),
    "adjusted": (Mark(manual_score=3.5, items=ITEMS), [*ITEM_ENTRIES, "+0.5 The marker's adjustment"]),
    "clamped": (
        Mark(manual_score=0, items=ITEMS[1:]),
        [ITEM_ENTRIES[1], "+1 The items together count for 0 to 6 points"],
    ),
    "missed": (Mark(manual_score=3, items=ITEMS, missed_items=MISSED_ITEMS), [MISSED_ENTRY, *ITEM_ENTRIES]),
    "all missed": (Mark(manual_score=0, missed_items=MISSED_ITEMS), [MISSED_ENTRY]),
    "extra credit equals the loss": (
        Mark(manual_score=3, extra_credit=3, items=ITEMS, missed_items=MISSED_ITEMS, reason="A *neat* <b>proof</b>."),
        [MISSED_ENTRY, *ITEM_ENTRIES, "+3 Extra credit", "Reason: A neat <b>proof</b>."],
    ),
    "extra credit without items": (
        Mark(manual_score=3, extra_credit=1),
        ["+3 A marker set this score.", "+1 Extra credit"],
    ),
    "no items": (Mark(manual_score=3), ["A marker set this score."]),
    "blank": (Mark(auto_score=0), ["No answer was found."]),
}


@pytest.mark.parametrize("case", RUBRICS)
def test_written_answer_lists_reasons_for_score(release, case):
    mark, expected_reasons = RUBRICS[case]
    student_grade = create_grade(release, rho_sweep_written=mark)
    assert parse_summary(release, student_grade)[1][0] == (f"{mark.score:g} / 6", expected_reasons)
    assert list(map(get_text, parse_notebook(release, student_grade)[0].select("li li")))[:-1] == expected_reasons


@pytest.mark.parametrize(
    ("exercise_mark", "expected_entries"),
    [
        (Mark(21, 25), ["+4 The checks gave 21, and a marker set the score to 25."]),
        (Mark(21, 30), ["+9 The checks gave 21, and a marker set the score to 30."]),
        (Mark(21, 0, 2), ["−21 The checks gave 21, and a marker set the score to 0.", "+2 Extra credit"]),
        (Mark(21, None, 2), ["+2 Extra credit"]),
    ],
)
def test_override_and_extra_credit_show_points_and_reason(release, exercise_mark, expected_entries):
    grade = create_grade(release, admm_ridge=replace(exercise_mark, reason="On <b>appeal</b>.\n\nIn detail."))
    expected_summary = [f"−9 {MISTAKE}", *expected_entries, "Reason: On <b>appeal</b>."]
    assert (f"{exercise_mark.score:g} / 30", expected_summary) in parse_summary(release, grade)[1]
    page, cells = BeautifulSoup(render_feedback_page(release, grade), "html.parser"), parse_notebook(release, grade)
    assert list(map(get_text, cells[0].select("li li"))) == expected_summary
    [heading_cell] = [cell for cell in cells if "How it was marked" in cell.text]
    for entries in (page.select(".box .reasons li"), heading_cell("li")):
        assert list(map(get_text, entries)) == ["+21 The checks' score", *expected_entries]
    for text in (get_text(page), " ".join(map(get_text, cells))):
        assert "The marker's reason On <b>appeal</b>. In detail." in text


def test_tag_in_fenced_reason_stays_text_in_notebook_summary(release):
    grade = create_grade(release, admm_ridge=Mark(21, 25, reason="See\n~~~\n<b>\n~~~"))
    assert "<b> ~~~" in parse_notebook(release, grade)[0].text


def test_reopened_override_shows_neither_reason_nor_extra_credit(release):
    grade = create_grade(release, admm_ridge=Mark(21, 25, 1, is_pending=True, reason="On appeal."))
    page = render_feedback_page(release, grade)
    assert "since an earlier mark must be reviewed." in page
    for text in (page, render_feedback_notebook(release, grade).decode()):
        assert "On appeal" not in text and "Extra credit" not in text


def test_deduction_without_cost_shows_no_lost_points(release):
    grade = create_grade(release)
    exercise = grade.result.exercises["admm_ridge"]
    exercise.deductions.append(Deduction(Failure("It is slow."), ["It is fast."], 0.001))
    for text in (str(exercise), render_feedback_notebook(release, grade).decode()):
        assert re.findall(r"Points lost: (\d+)", text) == ["9"]
    assert list(map(get_text, BeautifulSoup(render_feedback_page(release, grade), "html.parser").select(".score"))) == [
        "−9"
    ]


def test_report_shows_mean_and_frequent_items_of_final_marks(release, tmp_path):
    marks = [
        Mark(manual_score=3, items=ITEMS, missed_items=MISSED_ITEMS),
        Mark(manual_score=0, extra_credit=1, missed_items=[ITEMS[0], *MISSED_ITEMS]),
        Mark(manual_score=6, is_pending=True, items=ITEMS, missed_items=MISSED_ITEMS),
    ]
    grades = [
        create_grade(release, f"s{index}", rho_sweep_written=written_mark, rho_sweep_plot=Mark(is_pending=True))
        for index, written_mark in enumerate(marks)
    ]
    grades[0].marks["admm_ridge"] = Mark(21, 30)
    grades.append(replace(create_grade(release, "outdated"), is_outdated=True))
    report = BeautifulSoup(render_report(release, grades, tmp_path), "html.parser")
    rows = dict(zip(release.points, report.select("#means tbody"), strict=True))
    assert get_text(rows["rho_sweep_written"]).endswith(
        " 2 2 / 6 Most missed items 2 of 2 Names the <i>rate</i>. 1 of 2 Right. Most given deductions 1 of 2 Vague."
    )
    assert get_text(rows["admm_ridge"]).endswith(" 3 24 / 30 Checks that most often cost points 2 of 3 It is right.")
    assert get_text(rows["rho_sweep_plot"]).endswith(" 0 – / 8")


def test_rubric_items_are_shown_with_full_marks_unless_pending(release):
    for is_pending in (False, True):
        student_grade = create_grade(
            release, rho_sweep_written=Mark(manual_score=6, is_pending=is_pending, items=[RubricItem(6, "Apt.")])
        )
        assert ("Apt." in render_feedback_page(release, student_grade)) != is_pending
        assert (b"Apt." in render_feedback_notebook(release, student_grade)) != is_pending


@pytest.mark.parametrize(
    ("marks", "share", "total"),
    [
        ({"rho_sweep_written": Mark(manual_score=6, is_pending=True)}, 0, "Total so far: 85 / 100"),
        ({"rho_sweep_written": Mark(manual_score=6, is_pending=True)}, 1, "Total so far: 0 / 100"),
        ({"admm_ridge": Mark(21, 25), "rho_sweep_plot": Mark(None, 8, 2)}, 0.1, "Total: 87.3 / 100"),
        (dict.fromkeys(["rho_sweep_plot", "rho_sweep_written"], Mark(manual_score=1 / 3)), 0, "Total: 77.67 / 100"),
    ],
)
def test_summary_rows_sum_to_total(release, marks, share, total):
    student_grade = create_grade(release, **marks)
    actual_total, rows = parse_summary(release, replace(student_grade, days_late=1, penalty_rule=PenaltyRule(share)))
    numbers = [float(score.split()[0].replace("−", "-").replace("?", "0")) for score, _ in rows]
    assert (actual_total, sum(numbers)) == (total, pytest.approx(float(total.split()[-3])))


def test_missing_answer_fails_one_check_and_skips_the_rest(release, tmp_path):
    student_grade = create_grade(release, admm_ridge=Mark(0))
    exercise = student_grade.result.exercises["admm_ridge"] = corpus.grade_answer(
        corpus.get_spec("admm"), "admm_ridge", ""
    )
    assert [
        check_result.blocking_title is None for check_result in exercise.check_results if not check_result.passed
    ].count(True) == 1
    assert "for the same reason" not in render_feedback_page(release, student_grade)
    page = render_report(release, [student_grade], tmp_path)
    assert get_text(BeautifulSoup(page, "html.parser").select(".rates .number")[-1]) == "1 not tried"


def render_sample_report(release, tmp_path):
    late_grade = replace(
        create_grade(release, "a" * 60, admm_ridge=Mark(21, 25)),
        days_late=2,
        penalty_rule=PenaltyRule(0.2),
        name="A Name",
    )
    grades = [late_grade, create_grade(release, "s2", rho_sweep_written=Mark(is_pending=True))]
    return render_report(release, grades, tmp_path)


def test_report_counts_only_known_results(release, tmp_path):
    report = BeautifulSoup(render_sample_report(release, tmp_path), "html.parser")
    assert get_text(report.find(id="headline")).startswith("1 of 2 grades is final. The rest: 1 unmarked.")
    rates = [get_text(cell) for cell in report.select(".rates")[-1].select(".number")]
    assert rates == ["2 of 2, 100%", "0 of 2, 0%", "2 not tried"]
    assert "a marker set 25, and the checks gave 21. Late by 2 days: −19." in get_text(report.find(id="students"))
    assert not any(name in report.body.text for name in release.points)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_pages_are_accessible_on_narrow_screen_and_by_keyboard(browser, release, tmp_path, scheme):
    student_grade = create_grade(release, rho_sweep_written=Mark(manual_score=3, items=ITEMS, comment=WIDE_MARKDOWN))
    student_grade.result.exercises["admm_ridge"].charts = [Chart("Gap", {"yours": [1, 0.1], "reference": [1, 1e-12]})]
    tab = browser.new_page(viewport={"width": 390, "height": 664}, color_scheme=scheme)
    for page in (render_sample_report(release, tmp_path), render_feedback_page(release, student_grade)):
        tab.set_content(page)
        tab.eval_on_selector_all("details", "all => all.forEach(element => element.open = true)")
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        background_color = tab.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        assert (background_color == "rgb(255, 255, 255)") == (scheme == "light")
        assert tab.evaluate(FIND_LOW_CONTRAST) == []
        labels = tab.eval_on_selector_all(
            "svg text:not(:empty)", "all => all.map(element => element.getBoundingClientRect())"
        )
        assert labels and all(box["height"] >= 12 and 0 <= box["left"] < box["right"] <= 390 for box in labels)
        scrolls = "element.scrollWidth > element.clientWidth || element.scrollHeight > element.clientHeight"
        unreachable = f"getComputedStyle(element).overflow == 'auto' && ({scrolls}) && element.tabIndex < 0"
        assert tab.eval_on_selector_all("body *", f"all => all.filter(element => {unreachable}).length") == 0
        tab.keyboard.press("Tab")
        assert tab.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
        assert tab.locator("script").count() == 0
    assert tab.eval_on_selector("img", "element => getComputedStyle(element).backgroundColor") == "rgb(255, 255, 255)"


def test_settled_hold_is_not_described_as_pending(toy):
    def find_pending_notices():
        table = run_proxlab(toy, "grade", "toy")
        paths = ["feedback/s1/toy/toy.html", "autograded/s1/toy/toy.ipynb", "reports/toy.html"]
        return ["waits for a person" in text for text in [table, *((toy / path).read_text() for path in paths)]]

    write_submission(
        toy, "toy", "s1", create_notebook(toy, "toy", twice_answer="def twice(v):\n    import torch\n    return 2 * v")
    )
    assert all(find_pending_notices())
    for cell_id, score in [("plot", 2), ("why", 3), ("twice", None)]:
        enter_mark(toy, "toy", "s1", cell_id, score)
    assert not any(find_pending_notices())


def test_report_matches_export_and_is_relocatable(browser, toy, tmp_path):
    members = "".join(f"S {index},10{index},,s{index},A,Team A\n" for index in (3, 4))
    (toy / "groups.csv").write_text(f"name,canvas_user_id,user_id,login_id,sections,group_name\n{members}")
    collect_files(toy, {"teama_103_9002_toy.ipynb": create_toy_submission(toy, 10)}, "groups.csv")
    write_submission(toy, "toy", "waits", create_notebook(toy, "toy"))
    blank = dict.fromkeys(["shrink_answer", "twice_answer", "plot"], "")
    write_submission(toy, "toy", "zero", create_notebook(toy, "toy", why="YOUR ANSWER HERE", **blank))
    write_submission(toy, "toy", "raised #1", create_toy_submission(toy, 5).encode())
    grade_class(toy, "toy")
    enter_mark(toy, "toy", "raised #1", "shrink", 4)
    with open_gradebook(toy) as gradebook:
        gradebook.update_or_create_student("absent", first_name="On", last_name="Roster")
    rows = export_grades(toy, "toy")
    [member] = [student_id for student_id, row in rows.items() if row["platform_id"] == "104"]

    tab = browser.new_page()
    tab.goto((shutil.move(toy, tmp_path / "moved") / "reports/toy.html").as_uri())
    report_rows = [element.split("\t") for element in tab.locator("#students tbody tr:not(.notes)").all_inner_texts()]
    assert [(student_id, status, total) for student_id, status, _, total in report_rows] == [
        (f"{student_id} ({row['name']})" if row["name"] else student_id, row["status"], row["total"])
        for student_id, row in rows.items()
    ]
    assert tab.inner_text("#headline").startswith("4 of 6 grades are final.")
    assert tab.locator("#waiting tr", has_text="no points").locator("a").all_inner_texts() == ["zero"]
    assert (datetime.now(UTC) - datetime.fromisoformat(tab.get_attribute("time", "datetime"))).total_seconds() < 300
    for student_id in (member, "raised #1"):
        tab.click(f"#students a:text-is('{student_id}')")
        assert tab.inner_text(".total") == f"Total: {rows[student_id]['total']} / 20"
        tab.go_back()
