"""Tests of the class report's section on copies, through `proxlab grade`."""

import json
import shutil

from bs4 import BeautifulSoup

from tests.tools import configure_course, create_notebook, edit_file, get_scores, grade_class, write_submission

ESSAY = "Each entry is divided by a number above one, so <b>all of them</b> move towards the origin, and {} " * 2


def test_report_shows_copies_of_a_classmate_and_of_an_earlier_course(toy, tmp_path):
    essays = {"s1": "none crosses it.", "s2": "NONE  crosses it", "s3": "the sign stays.", "s4": "long ones move most."}
    for student, essay in essays.items():
        write_submission(toy, "toy", student, create_notebook(toy, "toy", why=ESSAY.format(essay, essay), plot=""))
    shutil.copytree(toy / "submitted/s3", tmp_path / "2026/submitted/old")
    configure_course(toy, earlier_courses=[str(tmp_path / "2026"), "absent"])
    assert {json.dumps(get_scores(entry)) for entry in grade_class(toy, "toy").values()} == {
        '{"shrink": 10.0, "twice": 5.0}'
    }

    page = BeautifulSoup((toy / "reports/toy.html").read_text(), "html.parser")
    copies = page.select("#copies .copy")
    assert sorted([name.text for name in copy.select(":scope > strong")] for copy in copies) == [
        ["s2", "s1"],
        ["s3", "old of 2026"],
    ]
    assert all("<b>all of them</b>" in text.text for copy in copies for text in copy.select("pre")[-2:])
    assert "absent has no submissions of toy" in page.text


def test_text_that_the_release_gives_in_a_written_answer_is_no_evidence(toy):
    template = ESSAY.format("your task is to say why.", "you may quote the lesson.")
    edit_file(toy / "release/toy/toy.ipynb", '"YOUR ANSWER HERE"', f'"{template}\\nYOUR ANSWER HERE"')
    for student in ("s1", "s2"):
        write_submission(toy, "toy", student, create_notebook(toy, "toy", why=f"{template}\nYes.", plot=""))
    grade_class(toy, "toy")
    assert "No submission shares enough" in (toy / "reports/toy.html").read_text()
