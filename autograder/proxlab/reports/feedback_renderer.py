"""One student's final or practice feedback, in each of the formats that a platform may need."""

from dataclasses import dataclass
from typing import ClassVar

from proxlab.course.release import Release
from proxlab.gradebook.grades import StudentGrade
from proxlab.reports.environment import template_environment
from proxlab.reports.feedback import render_feedback_page
from proxlab.reports.feedback_notebook import render_feedback_notebook, render_practice_notebook


@dataclass
class FeedbackRenderer:
    """Renders the final feedback on `grade`."""

    file_label: ClassVar[str] = "feedback"  # ends the stem of a file name
    release: Release
    grade: StudentGrade

    def render_page(self) -> bytes:
        return render_feedback_page(self.release, self.grade).encode()

    def render_notebook(self) -> bytes:
        return render_feedback_notebook(self.release, self.grade)


@dataclass
class PracticeRenderer(FeedbackRenderer):
    """Renders the practice feedback on `grade`."""

    file_label: ClassVar[str] = "practice"
    attempts_text: str  # states how many attempts remain

    def render_page(self) -> bytes:
        template = template_environment.get_template("practice.html")
        return template.render(release=self.release, grade=self.grade, attempts_text=self.attempts_text).encode()

    def render_notebook(self) -> bytes:
        return render_practice_notebook(self.release, self.grade, self.attempts_text)
