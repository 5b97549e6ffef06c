"""Browser tests of formgrader and the report pages, and tests of the nbgrader API that formgrader calls."""

import getpass
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from nbgrader.apps.api import NbGraderAPI
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

from proxlab.course.directory import Course
from proxlab.filesystem import read_tree
from proxlab.gradebook.scores import list_score_changes
from tests.tools import (
    ENVIRONMENT,
    SCRIPTS,
    create_notebook,
    edit_file,
    enter_mark,
    find_cell,
    grade_class,
    open_gradebook,
    read_auto_scores,
    read_feedback_page,
    run_program,
    run_proxlab,
    write_submission,
)

TOKEN = secrets.token_hex()
SCRIPT = "window.injected = 1"
MARKUP = f"<script>{SCRIPT}</script><img src=x onerror='{SCRIPT}'>"
DISPLAY_SOURCE = f"""from IPython.display import HTML, SVG, Javascript, Markdown, display
plt.plot([1, 3, 2])
plt.show()
display(HTML("{MARKUP}"), Markdown("{MARKUP}"), Javascript("{SCRIPT}"), SVG("<svg onload='{SCRIPT}'></svg>"))
print("{MARKUP}")
raise ValueError("{MARKUP}")"""


@pytest.fixture
def formgrader(toy, tmp_path, browser):
    notebook = create_notebook(
        toy,
        "toy",
        plot=DISPLAY_SOURCE,
        why=f"It shrinks by $1 + 2\\lambda$ for $a<b$. {MARKUP}\n\n{MARKUP}",
    )
    find_cell(notebook, "twice_answer")["source"] = f'def twice(v):\n    raise ValueError("{MARKUP}")'
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    grade_class(toy, "toy")
    enter_mark(toy, "toy", "s1", "why", 1, "Of the first answer.")
    write_submission(toy, "toy", "s1", notebook)
    write_submission(toy, "toy", "s1", b"", "<img src=x onerror='injected=1'>.ipynb")
    grade_class(toy, "toy")

    with run_server(toy, tmp_path, port := find_free_port()) as login_url:
        page = browser.new_page(base_url=f"http://127.0.0.1:{port}")
        page.goto(login_url)
        yield page


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def run_server(course_directory, tmp_path, port):
    """Run a Jupyter server in `course_directory`, and yield the URL that logs in."""
    command = [SCRIPTS / "jupyter-server", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
    env = ENVIRONMENT | {"JUPYTER_TOKEN": TOKEN, "JUPYTER_RUNTIME_DIR": str(tmp_path / "runtime")}
    server = psutil.Popen(command, cwd=course_directory, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        for _ in range(600):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield f"/formgrader?token={TOKEN}"
    finally:
        server.terminate()
        server.wait()


def fill_and_save(page, selector, value):
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        page.fill(selector, value)
        page.dispatch_event(selector, "change")
    # That response may be for the input that lost the focus. The page cancels this event while a write is pending.
    page.wait_for_function("dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def type_and_press(page, selector, text, key):
    page.locator(selector).select_text()
    page.keyboard.type(text)
    page.keyboard.press(key)


def read_why_mark(toy):
    with open_gradebook(toy) as gradebook:
        grade = gradebook.find_grade("why", "toy", "toy", "s1")
        return grade.manual_score, grade.needs_manual_grade


def assert_changed_answer_requires_valid_score(toy, page):
    submission_url, notice = page.url, page.locator("p:visible", has_text="has changed since it was marked")
    page.click(".alert a[href='#why']")
    assert page.evaluate("document.activeElement.id") == "why"
    with page.expect_navigation(url="**/gradebook/toy/toy*"):
        page.keyboard.press("Control+.")
    page.goto(submission_url)
    notice.wait_for()
    for text in ("two", "25", "-1", "1e1", "2/3"):
        type_and_press(page, "#why", text, "Control+.")
        assert page.evaluate("document.activeElement.validationMessage") == "Not saved. Enter a number from 0 to 3."
    page.click("li.next a")
    assert (read_why_mark(toy), notice.count()) == ((1, True), 1)
    with page.expect_navigation(url="**/gradebook/toy/toy*"):
        type_and_press(page, "#why", "2,5", "Control+.")
    assert read_why_mark(toy) == (2.5, False)
    page.goto(submission_url)
    page.wait_for_function("formgrader.grades.loaded && formgrader.comments.loaded")
    assert notice.count() == 0


@pytest.mark.slow
def test_marks_appear_in_feedback_and_exports_and_scripts_are_sanitized(toy, formgrader):
    page = formgrader
    with open_gradebook(toy) as gradebook:
        submission_id = gradebook.find_submission_notebook("toy", "toy", "s1").id
    page.goto(f"/formgrader/submissions/{submission_id}/", wait_until="networkidle")
    assert page.evaluate("document.querySelector('.output_png img').naturalWidth") > 300
    assert "It shrinks by" in page.inner_text("body")
    assert page.locator(".nbgrader_cell math").count() == 2
    assert page.evaluate("window.injected") is None
    assert_changed_answer_requires_valid_score(toy, page)
    fill_and_save(page, "#plot", "1.5")
    fill_and_save(page, "#why", "3")
    fill_and_save(page, "#why-comment", "Nicely argued.")

    write_submission(toy, "toy", "s2", create_notebook(toy, "toy"))
    page.goto("/formgrader/manage_submissions/toy")
    with page.expect_response("**/s2/autograde", timeout=120_000) as response_info:
        page.click("tr:has-text('s2') td.autograde a")
    assert response_info.value.json()["success"], response_info.value.json()
    assert read_auto_scores(toy, "toy")["s2"] == {"shrink": 10, "twice": 5, "plot": None, "why": None}

    for old, new, success in [("Plot something", "Plot it", True), ("Plot it", "Marking guide: plot it", False)]:
        edit_file(toy / "source/toy/toy.ipynb", old, new)
        page.goto("/formgrader/manage_assignments")
        with page.expect_response("**/toy/assign", timeout=120_000) as response_info:
            page.click("td.assign a")
        assert response_info.value.json()["success"] == success, response_info.value.json()
        assert "Plot it." in (toy / "release/toy/toy.ipynb").read_text()
    grade_class(toy, "toy")

    run_program(toy, "proxlab", "export", "toy", "-o", "grades.csv")
    assert "s1,,,graded,10,0,1.5,3,0,0,14.5,20" in (toy / "grades.csv").read_text()
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((toy / "reports/toy.html").as_uri())
    assert page.evaluate("window.injected") is None
    page.click("a:text('s1')")
    assert "Nicely argued." in page.inner_text("body")
    assert "14.5 / 20" in page.inner_text("body")
    assert page.locator("script, [onerror], [onload]").count() == 0
    assert page.locator("math").count() == 2
    assert page.evaluate("document.querySelector('img').naturalWidth") > 300
    assert [url for url in requested_urls if not url.startswith(("file:", "data:"))] == []


def load_page(page, url):
    page.goto(url)
    page.wait_for_function("formgrader.grades?.loaded && formgrader.comments.loaded")


def wait_for_save_error(page, message):
    page.locator("#save-error", has_text=message).wait_for()


def edit_due_date(page, date):
    page.goto("/formgrader/manage_assignments")
    page.click("td.edit a")
    page.fill(".modal-duedate", date)
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        page.click("button.save")


@pytest.mark.slow
def test_stale_writes_and_edits_to_closed_assignments_are_rejected(toy, tmp_path, browser):
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy"))
    grade_class(toy, "toy")
    run_proxlab(toy, "due", "toy", "2030-01-01 12:00 UTC")
    run_proxlab(toy, "due", "toy", "2030-01-05 12:00 UTC", "--student", "s1")
    with open_gradebook(toy) as gradebook:
        url = f"/formgrader/submissions/{gradebook.find_submission_notebook('toy', 'toy', 's1').id}/"
    port = find_free_port()
    page = browser.new_page(base_url=f"http://127.0.0.1:{port}")
    with run_server(toy, tmp_path, port) as login_url:
        page.goto(f"/api/status?token={TOKEN}")
        load_page(page, url)  # the first request to formgrader
    enter_mark(toy, "toy", "s1", "why", 3, "From another marker.")

    with run_server(toy, tmp_path, port):  # the page outlives a restart
        type_and_press(page, "#why_extra_credit", "1", "Control+.")
        wait_for_save_error(page, "The score of 'why' was changed elsewhere.")
        page.screenshot(path=tmp_path / "refusal.png")
        fill_and_save(page, "#why-comment", "Stale.")
        wait_for_save_error(page, "The comment of 'why' was changed elsewhere.")
        assert read_why_mark(toy) == (3, False)

        load_page(page, url)
        fill_and_save(page, "#why_extra_credit", "1")
        with page.expect_navigation(url="**/gradebook/toy/toy*"):  # two writes without waiting for a response
            page.evaluate("for (const score of [1, 2]) $('#plot').val(score).change(); formgrader.nextAssignment()")
        with open_gradebook(toy) as gradebook:
            [change] = list_score_changes(gradebook.db(), gradebook.find_grade("why", "toy", "toy", "s1").id)
            assert (change.author, change.old_score, change.new_score) == (f"formgrader ({getpass.getuser()})", 3, 4)
            assert gradebook.find_grade("plot", "toy", "toy", "s1").score == 2

        load_page(page, url)
        write_submission(toy, "toy", "s1", create_notebook(toy, "toy", why="Another answer."))
        grade_class(toy, "toy")
        fill_and_save(page, "#why", "1")
        wait_for_save_error(page, "graded again")
        assert read_why_mark(toy) == (3, True)

        extension = run_proxlab(toy, "due", "toy").splitlines()[-1]
        edit_due_date(page, "2030-01-02T12:00")
        assert run_proxlab(toy, "due", "toy").splitlines()[-1] == extension
        run_proxlab(toy, "close", "toy")
        edit_due_date(page, "2030-01-03T12:00")
        wait_for_save_error(page, "'toy' is closed.")
        with open_gradebook(toy) as gradebook:
            assert gradebook.find_assignment("toy").duedate.day == 2
        page.goto("/formgrader/manage_submissions/toy")
        page.click("td.autograde a")
        page.locator("#error-modal", has_text="'toy' is closed.").wait_for()
        assert "Traceback" not in page.inner_text("#error-modal")

        stock_course = toy / "stock"
        stock_course.mkdir()
        (stock_course / "nbgrader_config.py").write_text("c.CourseDirectory.course_id = 'stock'")
        page.goto(f"{login_url}&path={stock_course}")
        assert page.locator("script[data-answer-version]").count() == 0


def test_release_feedback_fails_without_feedback_files(toy, tmp_path):
    write_submission(toy, "toy", "s1", b"{")
    result = create_api(toy, Exchange={"root": str(tmp_path)}).release_feedback("toy")
    assert not result["success"]
    assert "No feedback was released for 'toy'." in result["log"]


def test_export_of_locked_course_has_no_traceback(toy):
    with Course(toy).acquire_lock():
        output = run_program(toy, "nbgrader", "export", "--log-level=WARN", ok=False).output
    [line] = output.splitlines()
    assert "Another proxlab command" in line


def create_api(toy, **settings):
    config = Course(toy).config
    config.merge(Config(settings))
    return NbGraderAPI(CourseDirectory(root=str(toy), config=config), config=config)


def test_api_matches_proxlab_and_preserves_outputs_on_error(toy):
    write_submission(toy, "toy", "nested", create_notebook(toy, "toy"), "work/toy.ipynb")
    write_submission(toy, "toy", "damaged", b"{")
    api = create_api(toy)
    assert api.autograde("toy", "nested")["success"]
    assert "unreadable" in api.autograde("toy", "damaged")["log"]
    assert "cut short or damaged" in read_feedback_page(toy, "toy", "damaged")

    def read_output_files():
        return read_tree(toy / "autograded"), read_tree(toy / "feedback")

    snapshot = read_output_files()
    assert "nested/toy/toy.ipynb" in snapshot[0]
    with Course(toy).acquire_lock():
        for api_method in (api.autograde, api.generate_feedback):
            assert "Another proxlab command" in api_method("toy", "nested")["error"]
    write_submission(toy, "toy", "nested", create_notebook(toy, "toy", twice_answer=""), "work/toy.ipynb")
    (toy / "feedback/damaged/toy/toy.html").write_text("Spoilt")
    assert "nested: `proxlab grade` has not run" in api.generate_feedback("toy")["error"]
    assert read_output_files() == snapshot


def test_nbgrader_settings_filter_students(toy):
    for student_id in ("known", "excluded", "stranger"):
        write_submission(toy, "toy", student_id, b"{")
    with open_gradebook(toy) as gradebook:
        gradebook.add_student("known")
    calls = []
    hooks = {f"{stage}_convert_hook": lambda notebooks, **_: calls.extend(notebooks) for stage in ("pre", "post")}
    api = create_api(toy, CourseDirectory={"student_id_exclude": "excluded"}, Autograde=hooks)
    assert "No student with ID 'stranger'" in api.autograde("t*", "*", create=False)["error"]
    assert [directory.name for directory in (toy / "feedback").iterdir()] == ["known"]
    # As in nbgrader, the first hook runs before the student is looked up.
    assert calls == [
        str(toy / f"submitted/{student_id}/toy/toy.ipynb") for student_id in ("known", "stranger", "known")
    ]
    assert "no assignment 'tyo'" in api.autograde("tyo", "known")["error"]


def test_commands_do_not_import_formgrader_patches():
    script = "import sys, proxlab.platforms.exchange; assert 'proxlab.platforms.formgrader' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, check=True)
