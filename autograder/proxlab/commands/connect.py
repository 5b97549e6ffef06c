"""`proxlab connect`: ties an assignment to its page on a platform."""

from proxlab.course.directory import Course
from proxlab.gradebook.connections import save_connection
from proxlab.gradebook.repository import open_assignment
from proxlab.lms.connection import open_client


def connect_assignment(course: Course, assignment_id: str, url: str) -> list[str]:
    """Store `url` for `assignment_id` once the platform has answered with the token. Return the messages."""
    with open_assignment(course, assignment_id) as repository:
        client = open_client(url)
        remote = client.fetch_assignment()
        save_connection(repository.session, assignment_id, client.url)
    return [
        f"Connected '{assignment_id}' to '{remote.title}' at {client.url}.",
        f"It has {len(remote.students)} students and {remote.max_grade:g} points. "
        f"Next, run `proxlab pull {assignment_id}`.",
    ]
