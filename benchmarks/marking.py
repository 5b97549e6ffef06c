"""Measure the latency of the marking page in Chromium, on a large class copied from a few graded notebooks."""

import shutil
import statistics
import subprocess
import tempfile
import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import click
from playwright.sync_api import Request, sync_playwright

from benchmarks.classes import write_submissions
from benchmarks.courses import copy_built_course
from benchmarks.processes import create_environment, time_command
from proxlab.course.directory import Course
from proxlab.gradebook.inputs import InputDigests
from proxlab.gradebook.repository import LoadedSubmission, open_assignment
from proxlab.models import Submission

ASSIGNMENT = "admm"
# From the key to the frame that shows the next answer.
MEASURE_NEXT_ANSWER_JS = """() => new Promise((resolve) => {
  const start = performance.now(), done = () => resolve(performance.now() - start);
  new MutationObserver(() => requestAnimationFrame(done)).observe(document.querySelector("#answer"), {childList: true});
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
})"""


def populate_class(course: Course, student_count: int) -> None:
    """Grade four submissions in `course`, and copy their results until there are `student_count`."""
    write_submissions(course, ASSIGNMENT, course.root, 4, "simple")
    time_command(course.root, "proxlab", "grade", ASSIGNMENT)
    with open_assignment(course, ASSIGNMENT) as repository:
        results = [repository.load_recorded_result(student_id) for student_id in course.list_students(ASSIGNMENT)]
        for index in range(len(results), student_count):
            result = deepcopy(results[index % len(results)])
            for cell in result.cells:
                cell.source += f" copy {index}"
            repository.record_result(
                f"s{index:04}", LoadedSubmission(Submission(), str(index), None, InputDigests(None, None)), result
            )


def has_request_type(request_type: str, request: Request) -> bool:
    return bool((request.post_data_json or {}).get("do") == request_type)


def measure_latency(url: str, questions: list[str], answer_count: int) -> None:
    """Mark `answer_count` answers to each of `questions` on the page at `url`, and print the latencies."""
    with sync_playwright() as playwright:
        offline_flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline_flags)
        for question in questions:
            tab = browser.new_page(viewport={"width": 1280, "height": 800})
            tab.goto(f"{url}#{question}")
            tab.get_by_label("Your name").fill("Benchmark")
            tab.keyboard.press("Enter")
            tab.wait_for_selector("#answer .about")
            latencies = []
            for _ in range(answer_count):
                tab.keyboard.press("a")
                tab.keyboard.press("2")
                tab.wait_for_timeout(150)
                latencies.append(tab.evaluate(MEASURE_NEXT_ANSWER_JS))
            median, percentile_95 = statistics.median(latencies), statistics.quantiles(latencies, n=20)[-1]
            print(f"{question}: median {median:.0f} ms, 95% within {percentile_95:.0f} ms")
            tab.keyboard.press("/")
            for request_type, typed_text in [("search", "s"), ("student", "0003\n")]:
                with tab.expect_request_finished(partial(has_request_type, request_type)) as finished:
                    tab.keyboard.type(typed_text, delay=200)
                print(f"  {request_type}: {finished.value.timing['responseEnd']:.0f} ms")
            tab.close()


@click.command()
@click.option("--students", default=2000, show_default=True)
@click.option("--answers", default=60, show_default=True, help="Answers marked for each question.")
def main(students: int, answers: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        course = copy_built_course(Path(directory), ASSIGNMENT)
        populate_class(course, students)
        command, start = ["proxlab", "mark", ASSIGNMENT, "--no-browser", "--port", "0"], time.perf_counter()
        with subprocess.Popen(
            command, cwd=directory, env=create_environment(), stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = next(iter(server.stdout or [])).split()[-1]
                print(f"{students} students: ready after {time.perf_counter() - start:.1f} s")
                measure_latency(url, list(course.load_release(ASSIGNMENT).questions), answers)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
