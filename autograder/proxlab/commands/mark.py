"""`proxlab mark`: serves the marking page."""

from collections.abc import Callable

from proxlab.course.directory import Course
from proxlab.manual_grading.server import open_in_browser, run_server


def serve_marking_page(
    course: Course, assignment_id: str, ip: str, port: int | None, opens_browser: bool, print_lines: Callable[..., None]
) -> None:
    """Serve the marking page on `ip` and `port` until interrupted. `print_lines` receives the link."""

    def announce_link(link: str) -> None:
        print_lines(f"Mark '{assignment_id}' at {link}", "Each mark is saved at once. Ctrl+C ends this.")
        if opens_browser:
            open_in_browser(course, link)

    run_server(course, assignment_id, ip, port, announce_link)
