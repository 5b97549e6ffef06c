"""`proxlab mark` in a real browser."""

import io
import json
import re
import shutil
import signal
import subprocess
import urllib.error
import urllib.request
from collections import Counter
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
import pytest
from matplotlib.image import imsave
from playwright.sync_api import expect

from proxlab.exceptions import UserError
from proxlab.gradebook.tables import MEMBERS
from tests.grader.markers import choose_rubric_items, keep_mark, override_score, set_item_points
from tests.grader.reports.test_outputs import SMALL, create_notebook_with_saved_plot, encode_base64
from tests.tools import (
    ENVIRONMENT,
    SCRIPTS,
    create_notebook,
    edit_file,
    enter_mark,
    export_grades,
    export_totals,
    get_error_line,
    grade_class,
    open_gradebook,
    read_feedback_page,
    run_proxlab,
    write_submission,
)

INJECTED_SCRIPT = "window.injected = 1"
INJECTED_TAGS = f"<script>{INJECTED_SCRIPT}</script><img src=x onerror='{INJECTED_SCRIPT}'>"
EXPLANATIONS = {
    "s1": "It pulls to zero.",
    "s2": "It pulls to zero.",
    "s3": f"By just $1 + 2\\lambda$. {INJECTED_TAGS}",
    "s4": "No idea.",
}
MISSING_LIBRARY_ANSWER = "import torch\n\ndef twice(v):\n    return torch.as_tensor(v) * 2"


class ServerProcess:
    """A `proxlab mark` subprocess that serves the course in `directory`."""

    def __init__(self, directory):
        self.directory, self.port = directory, 0
        self.start()

    def start(self):
        command = [SCRIPTS / "proxlab", "mark", "toy", "--no-browser", "--port", str(self.port)]
        self.process = subprocess.Popen(command, cwd=self.directory, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
        self.link = self.process.stdout.readline().split()[-1]
        self.port, self.root = urlsplit(self.link).port, self.link.partition("/?")[0]

    def stop(self, signal_number=signal.SIGINT):
        self.process.send_signal(signal_number)
        return self.process.wait(30)


@pytest.fixture(scope="module")
def graded_course(built_toy, tmp_path_factory):
    directory = shutil.copytree(built_toy, tmp_path_factory.mktemp("marking") / "course")
    for student_id, text in EXPLANATIONS.items():
        write_submission(directory, "toy", student_id, create_notebook(directory, "toy", why=text))
    write_submission(
        directory,
        "toy",
        "s5",
        create_notebook(directory, "toy", why="YOUR ANSWER HERE", plot="", twice_answer=MISSING_LIBRARY_ANSWER),
    )
    grade_class(directory, "toy")
    return directory


@pytest.fixture
def server(graded_course, tmp_path):
    server = ServerProcess(shutil.copytree(graded_course, tmp_path / "marked"))
    yield server
    assert server.stop() == 0


@pytest.fixture
def open_page(server, browser):
    """Yield a function that opens `question_id` in a new browser context, as the marker `name`."""

    def open_page(name, question_id="why"):
        tab = contexts.enter_context(browser.new_context(viewport={"width": 1280, "height": 800})).new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("dialog", lambda dialog: dialog.accept())
        tab.goto(f"{server.link}#{question_id}")
        tab.get_by_label("Your name").fill(name)
        tab.keyboard.press("Enter")
        tab.wait_for_selector("#answer .about")
        return tab

    errors = []
    with ExitStack() as contexts:
        yield open_page
    assert errors == []


def press_keys(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def type_text(tab, text):
    """Type `text`, in which a tab character presses Tab."""
    for index, field_text in enumerate(text.split("\t")):
        if index:
            press_keys(tab, "Tab")
        tab.keyboard.type(field_text)


def press_and_wait(tab, key):
    """Press a key that opens another answer, and wait until that is shown."""
    previous_url = tab.url
    press_keys(tab, key)
    expect(tab).not_to_have_url(previous_url)


def expect_saved(tab, score):
    expect(tab.locator("#score")).to_have_text(score)
    expect(tab.locator("#saved")).to_have_text("Saved", timeout=30_000)


def open_answer(tab, text):
    press_keys(tab, "l")
    tab.locator("#overview tr", has_text=text).locator("a").last.click()
    expect(tab.locator("#answer")).to_contain_text(text)


def read_manual_scores(directory):
    with open_gradebook(directory) as gradebook:
        return {
            student_id: gradebook.find_grade("why", "toy", "toy", student_id).manual_score
            for student_id in EXPLANATIONS
        }


def test_two_markers_grade_concurrently_and_feedback_shows_rubric_items(server, open_page):
    directory, first, second = server.directory, open_page("First"), open_page("Second")
    assert first.url != second.url
    assert not re.search(r"\bs[1-5]\b", first.inner_text("body"))
    expect(first.locator(".reference:visible")).to_contain_text("Why is it called shrinking?")
    expect(first.locator(".reference:visible")).to_contain_text("The penalty pulls every entry")

    for _ in range(2):
        press_keys(first, "1")
        press_and_wait(first, "Enter")
    expect(first.locator("#answer")).to_contain_text("open on other markers' pages")
    press_keys(second, "2")
    expect_saved(second, "2 / 3")
    press_keys(second, "Enter")
    expect(second.locator("#answer")).to_contain_text("Every answer to this question is marked")
    expect(second.locator("#means")).to_contain_text("First: mean 1 of")
    expect(second.locator("#means")).to_contain_text("Second: mean 2 of")
    assert read_manual_scores(directory)["s1"] == read_manual_scores(directory)["s2"] and set(
        read_manual_scores(directory).values()
    ) == {1, 2}

    open_answer(first, "It pulls to zero.")
    expect(first.locator("#answer")).to_contain_text("2 identical answers")
    press_keys(first, "n")
    expect(first.locator("#answer")).to_contain_text(re.compile("s1, s2|s2, s1"))
    press_keys(first, "a", "i")
    first.get_by_label("Words").fill("Too short, <b>by far</b>.")
    first.get_by_label("Points").fill("-0,5")
    press_keys(first, "Enter")
    expect(first.locator("#rubric li")).to_have_count(3)
    press_keys(first, "3", "c")
    first.keyboard.type("Say why, 1 2 3.")
    expect_saved(first, "2.5 / 3")
    open_answer(second, "By just")
    assert second.locator("#answer math").count() == 1 and second.evaluate("window.injected") is None
    press_keys(second, "0", "3", "2", "j")
    second.keyboard.type("0,25\n")
    expect_saved(second, "1.75 / 3")
    second.locator("#rubric .edit").last.click()
    second.get_by_label("Points").fill("-1")
    press_keys(second, "Enter")
    expect_saved(second, "1.25 / 3")
    assert [read_manual_scores(directory)[student_id] for student_id in ("s1", "s2", "s3")] == [2, 2, 1.25]

    first.click("nav a:has-text('plot')")
    expect(first.locator("#answer")).to_contain_text("4 identical answers")
    assert first.evaluate("document.querySelector('#answer img').naturalWidth") > 300
    expect(first.locator("#rubric")).to_contain_text("Full marks")
    press_keys(first, "1")
    press_and_wait(first, "Enter")
    press_keys(first, "Enter")
    expect(first.locator("nav a:has-text('plot')")).to_contain_text("5/5")
    expect(first.locator("#answer")).to_contain_text("This waits for a person")
    press_keys(first, "j")
    first.keyboard.type("4\n")
    expect_saved(first, "4 / 5")
    with first.expect_popup() as popup_info:
        press_keys(first, "w")
    expect(popup_info.value.locator("body")).to_contain_text("The checks gave 10 of 10")
    first.goto(f"{server.root}/reports/toy.html")
    first.locator("a:text-is('s3')").last.click()
    expect(first.locator("body")).to_contain_text("18.25 / 20")

    assert export_totals(directory).items() >= {"s1": "19", "s2": "19", "s3": "18.25", "s5": "14"}.items()
    assert all(
        text in read_feedback_page(directory, "toy", "s2")
        for text in ["Too short, &lt;b&gt;", "Say why, 1 2 3.", "the factor"]
    )
    assert "entries move" in read_feedback_page(directory, "toy", "s2") and "Missed" not in read_feedback_page(
        directory, "toy", "s2"
    )
    assert "Missed, worth 1:</strong> Says that entries move" in read_feedback_page(directory, "toy", "s3")


@pytest.mark.slow
def test_link_that_is_clicked_while_an_answer_loads_is_followed(server, open_page):
    tab, delayed_routes = open_page("First"), []
    tab.route("**/api", lambda route: delayed_routes.append(route))
    with tab.expect_request("**/api"):
        press_keys(tab, "n")
    tab.click("nav a[data-question=twice]")
    tab.unroute("**/api")  # which continues them
    expect(tab.locator("#answer")).to_contain_text("torch")


@pytest.mark.slow
def test_keystrokes_apply_only_to_displayed_answer(server, open_page):
    tab, delayed_routes = open_page("First"), []
    open_answer(tab, "It pulls to zero.")
    tab.route("**/api", lambda route: delayed_routes.append(route))
    tab.keyboard.type("1cSee 1 and 2.\nj-0,5\n\n2cToo early 1.\n")
    assert delayed_routes
    tab.unroute("**/api")  # which continues them
    expect(tab.locator("#problems")).to_contain_text("You typed before the answer had appeared: Too early 1.")
    expect(tab.locator("#score")).to_have_text("Not marked / 3")
    assert Counter(read_manual_scores(server.directory).values()) == {0.5: 2, None: 2}

    press_keys(tab, "Escape")
    tab.context.set_offline(True)
    type_text(tab, "iVague\t-1\n")
    expect(tab.locator("#saved")).to_contain_text("Not saved yet")
    press_keys(tab, "a", "2", "Enter", "2", "Enter")
    tab.context.set_offline(False)
    expect(tab.locator("#rubric li")).to_have_count(3)
    expect(tab.locator("#score")).not_to_contain_text("…")
    open_answer(tab, "It pulls to zero.")
    expect(tab.locator("#comment")).to_have_value("See 1 and 2.")
    assert Counter(read_manual_scores(server.directory).values()) == {0.5: 2, 1: 1, None: 1}


@pytest.mark.slow
def test_equal_choices_score_equally_and_deselecting_unmarks(server, open_page):
    directory, tab = server.directory, open_page("First")
    open_answer(tab, "No idea.")
    press_keys(tab, "1", "1")
    expect_saved(tab, "Not marked / 3")
    press_keys(tab, "0", "1", "1")
    expect_saved(tab, "0 / 3")
    press_keys(tab, "a")
    expect_saved(tab, "3 / 3")
    open_answer(tab, "By just")
    set_item_points(directory, "why", 1, 1)  # the page still shows 2
    press_keys(tab, "a")
    expect_saved(tab, "2 / 3")
    expect(tab.locator("#rubric-warning")).to_have_text("The items add up to 2, but the question is worth 3.")
    open_answer(tab, "It pulls to zero.")
    press_keys(tab, "a")
    expect_saved(tab, "2 / 3")
    assert set(read_manual_scores(directory).values()) == {2}
    set_item_points(directory, "why", 1, 2)
    assert set(read_manual_scores(directory).values()) == {3}


def test_accepted_hold_follows_the_checks_and_zero_lists_the_missed_items(graded_course, tmp_path):
    directory = shutil.copytree(graded_course, tmp_path / "course")
    keep_mark(directory, "twice", "s5")
    assert export_totals(directory)["s5"] == "10"
    choose_rubric_items(directory, "plot", "s4", [0])
    choose_rubric_items(directory, "why", "s4", [])
    write_submission(directory, "toy", "s5", create_notebook(directory, "toy", why="YOUR ANSWER HERE", plot=""))
    write_submission(directory, "toy", "s4", create_notebook(directory, "toy", why="Still no idea."))
    grade_class(directory, "toy")
    keep_mark(directory, "why", "s4")
    assert export_totals(directory).items() >= {"s4": "17", "s5": "15"}.items()
    run_proxlab(directory, "grade", "toy")
    assert "Names the factor" in read_feedback_page(directory, "toy", "s4")
    with open_gradebook(directory) as gradebook:
        assert gradebook.find_comment("why", "toy", "toy", "s4").auto_comment is None
    for changes in [{"score": 11}, {"score": 1, "reason": " "}, {"extra_credit": -1}, {"withdraws_override": True}, {}]:
        with pytest.raises(UserError):
            override_score(directory, "shrink", "s4", **changes)


@pytest.mark.slow
def test_override_is_logged_rejected_when_stale_and_reopened_by_resubmission(server, open_page):
    directory, tab = server.directory, open_page("First")
    with open_gradebook(directory) as gradebook:
        gradebook.add_student("zc", first_name="Zoë", last_name="Côté <b>", email="zoe@example.edu")
        gradebook.db.execute(MEMBERS.insert().values(assignment="toy", student="zc", team="s4"))
        gradebook.db.commit()
    tab.keyboard.type("/cote zoe\n")
    expect(tab.locator("#student")).to_contain_text("the whole team: Zoë Côté <b> (zc)")
    section = tab.locator("#student [data-question=shrink]")
    type_text(tab, f"7,5\t1\tIt loops. {INJECTED_TAGS}\n")
    expect(section.locator("h3")).to_contain_text("7.5 + 1 extra / 10")
    expect(section.locator(".history tr").last).to_contain_text("First108.5It loops. <script>")
    assert tab.evaluate("window.injected") is None

    override_score(directory, "shrink", "s4", score=6)
    section.get_by_label("Reason").fill("The checks were right.")
    section.get_by_role("button", name="Withdraw").click()
    expect(section.locator("output")).to_contain_text("Not saved. The score or the answer has changed")
    expect(section.locator("h3")).to_contain_text("6 + 1 extra / 10")
    section.get_by_role("button", name="Withdraw").click()
    expect(section.locator("h3")).to_contain_text("10 + 1 extra / 10")

    override_score(directory, "shrink", "s4", score=9, extra_credit=0)
    press_keys(tab, "Escape", "s")
    tab.keyboard.type("s4\n")
    expect(section.locator("h3")).to_contain_text("9 / 10")
    wrong_answer = "def shrink(v, lam):\n    return v / (1 + lam)"
    write_submission(
        directory, "toy", "s4", create_notebook(directory, "toy", why=EXPLANATIONS["s4"], shrink_answer=wrong_answer)
    )
    grade_class(directory, "toy")
    type_text(tab, "10\t\tToo late.\n")
    expect(section.locator("output")).to_contain_text("Not saved.")
    press_keys(tab, "Escape")
    tab.click("nav a[data-question=shrink]")
    expect(tab.locator("#answer")).to_contain_text("given the score 9. K keeps that mark. The checks now give 7 of 10")
    press_keys(tab, "t")
    expect_saved(tab, "7 / 10")
    with open_gradebook(directory) as gradebook:
        stored_grade = gradebook.find_grade("shrink", "toy", "toy", "s4")
        assert (stored_grade.manual_score, stored_grade.needs_manual_grade) == (None, False)


@pytest.mark.slow
def test_tall_figure_is_legible_and_changed_figure_opens_in_comparison(server, open_page):
    def submit_figure(height):
        image_file = io.BytesIO()
        imsave(image_file, np.tile(np.arange(500) % 50, (height, 1)))
        source = "# a long preamble\n" * 60 + "plt.plot([7, 8])\nprint(4)"
        write_submission(
            server.directory,
            "toy",
            "tall",
            create_notebook_with_saved_plot(server.directory, source, image=image_file.getvalue()),
        )
        grade_class(server.directory, "toy")

    submit_figure(850)
    tab = open_page("First", "plot")
    open_answer(tab, "a long preamble")
    assert tab.locator("#answer img.tall").bounding_box()["width"] >= 360
    press_keys(tab, "z")
    expect(tab.locator("#zoom img")).to_be_visible()
    assert tab.locator("#zoom img").bounding_box()["width"] > 1000
    press_keys(tab, "z", "a")
    expect_saved(tab, "2 / 2")
    submit_figure(300)
    tab.reload()
    for index in range(2):
        expect(tab.locator(".comparison img").nth(index)).to_be_in_viewport(ratio=0.9)


@pytest.mark.slow
def test_marks_survive_conflicts_network_errors_and_restarts(server, open_page):
    directory, first, second = server.directory, open_page("First"), open_page("Second")
    for student_id in EXPLANATIONS:
        enter_mark(directory, "toy", student_id, "plot", 2)
    open_answer(first, "No idea.")
    open_answer(second, "No idea.")
    expect(second.locator("#answer")).to_contain_text("First has this answer open")
    press_keys(first, "1")
    expect_saved(first, "1 / 3")
    press_keys(second, "2")
    expect(second.locator("#problems")).to_contain_text("Not saved. The mark was changed meanwhile, by First.")
    press_keys(second, "a")
    second.reload()
    expect(second.locator("#problems")).to_be_visible()
    expect(second.locator("#score")).to_have_text("1 / 3")
    press_keys(second, "Escape")
    press_keys(first, "2")
    expect_saved(first, "3 / 3")
    press_keys(second, "c")
    second.keyboard.type("A comment alone clashes with no score.")
    expect_saved(second, "3 / 3")

    enter_mark(directory, "toy", "s4", "why", 2.5, "From formgrader.")
    first.reload()
    expect(first.locator("#score")).to_have_text("2.5 / 3")
    expect(first.locator("#comment")).to_have_value("From formgrader.")
    press_keys(first, "j")
    first.keyboard.type("-1/2\n\n")
    expect(first.locator("#adjustment")).to_be_focused()
    first.fill("#adjustment", "1.5")
    press_keys(first, "Enter")
    expect(first.locator("#problems")).to_contain_text("the score would be 4.5 of 3")
    press_keys(first, "Escape")

    open_answer(first, "By just")
    first.route("**/api", lambda route: (route.fetch(), route.abort()), times=1)  # the reply is lost
    press_keys(first, "1", "2", "1")
    expect_saved(first, "2 / 3")
    server.stop(signal.SIGKILL)
    press_keys(first, "1")
    expect(first.locator("#saved")).to_contain_text("Not saved yet")
    url = first.url
    first.goto("about:blank")
    server.start()
    first.goto(url)
    expect_saved(first, "3 / 3")
    assert read_manual_scores(directory) == {"s1": None, "s2": None, "s3": 3, "s4": 2.5}

    write_submission(directory, "toy", "s3", create_notebook(directory, "toy", why="By just $1 + 3\\lambda$."))
    write_submission(directory, "toy", "s1", create_notebook(directory, "toy", why=EXPLANATIONS["s4"]))
    grade_class(directory, "toy")
    press_keys(first, "0")
    expect(first.locator("#problems")).to_contain_text("The answer has changed since you opened it.")
    expect(first.locator("#answer ins")).to_contain_text("3\\lambda")
    press_keys(first, "Escape", "Enter")
    expect(first.locator("#answer")).not_to_contain_text("3\\lambda")
    assert export_totals(directory)["s3"] == "unmarked"
    press_and_wait(first, "ArrowLeft")
    press_keys(first, "k")
    expect_saved(first, "3 / 3")
    press_keys(first, "l")
    first.locator("#overview tr", has_text="No idea.").filter(has_text="waits").locator("a").click()
    expect(first.locator("#answer")).to_contain_text("An identical answer has the score 2.5")
    press_keys(first, "k", "0")
    expect_saved(first, "0 / 3")
    assert read_manual_scores(directory)["s4"] == 2.5  # it was not shown as marked together
    press_keys(first, "1", "j")
    first.keyboard.type("1.5\n")
    expect_saved(first, "2.5 / 3")
    assert export_totals(directory).items() >= {"s1": "19.5", "s2": "unmarked", "s3": "20", "s4": "19.5"}.items()

    edit_file(directory / "source/toy/toy.ipynb", '"points": 3', '"points": 6')
    run_proxlab(directory, "build")
    grade_class(directory, "toy")
    first.reload()
    expect(first.locator("#score")).to_have_text("5 / 6")
    expect(first.locator("#rubric b")).to_have_text(["+2", "+4"])
    press_keys(first, "u")
    expect_saved(first, "Not marked / 6")
    assert [row["why"] for row in export_grades(directory, "toy").values()] == ["", "", "6", "5", "0"]


def test_server_requires_token_and_serves_no_course_files(server, toy):
    def get_status(path, body=None, **headers):
        try:
            return urllib.request.urlopen(urllib.request.Request(server.root + path, body, headers)).status
        except urllib.error.HTTPError as error:
            return error.code

    token = "?" + urlsplit(server.link).query
    request_body = json.dumps({"do": "progress", "question": "why", "marker": "First", "seat": "1"}).encode()
    json_headers = {"Content-Type": "application/json"}
    assert server.root.startswith("http://127.0.0.1:")
    assert get_status(f"/api{token}", request_body, **json_headers) == 200
    assert get_status(f"/api{token}", request_body) == 415
    assert get_status(f"/api{token}", request_body, Origin="http://127.0.0.1:1", **json_headers) == 403
    assert get_status(f"/api{token}", b"{", **json_headers) == 400
    assert get_status("/api", request_body, **json_headers) == get_status("/?token=wrong") == 403
    assert {get_status(path) for path in ["/", "/mark.js", "/reports/toy.html", "/feedback/s1/toy/toy.html"]} == {403}

    opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    assert b"Marking toy" in opener.open(server.link).read()
    for path in ["nbgrader_config.py", "source/toy/toy.ipynb", "gradebook.db", "source/../toy/x.html", "notebook/x/0"]:
        with pytest.raises(urllib.error.HTTPError, match="404"):
            opener.open(f"{server.root}/{path}")
    assert "is in use" in get_error_line(server.directory, "mark", "toy", "--port", server.port)
    assert "proxlab grade toy" in get_error_line(toy, "mark", "toy")


@pytest.mark.slow
def test_draw_key_shows_the_rerun_without_blocking_marking(server, open_page):
    write_submission(
        server.directory,
        "toy",
        "pasted",
        create_notebook_with_saved_plot(server.directory, "plt.plot([7, 8])\nprint(4, end='');"),
    )
    grade_class(server.directory, "toy")
    tab = open_page("Ann", "plot")
    open_answer(tab, "plt.plot([7, 8])")
    expect(tab.locator("#answer img")).to_have_attribute("src", f"data:image/png;base64,{encode_base64(SMALL)}")

    submission_directory = server.directory / "submitted/pasted"
    moved_directory = submission_directory.rename(server.directory / "moved")
    press_keys(tab, "d")
    expect(tab.locator("#rerun")).to_contain_text("changed or removed after grading")
    moved_directory.rename(submission_directory)

    press_keys(tab, "d", "d", "a")
    expect_saved(tab, "2 / 2")
    expect(tab.locator("#rerun")).to_contain_text("Running the notebook")
    expect(tab.locator("#rerun img")).to_be_visible(timeout=60_000)
    assert encode_base64(SMALL) not in tab.locator("#rerun").inner_html()

    submission_directory.rename(moved_directory)  # only the cache can answer now
    press_keys(tab, "d", "d")
    expect(tab.locator("#rerun img")).to_be_visible()
