"""Helpers that run `connect`, `pull` and `push` on the assignment `toy`. A `server` is either platform's stand-in."""

from tests.tools import create_toy_submission, run_proxlab


def submit_notebooks(toy, server, points_by_user, **options):
    for user_id, points in points_by_user.items():
        server.submit_files(user_id, {"toy.ipynb": create_toy_submission(toy, points, user_id)}, **options)


def connect_and_pull(toy, server, **options):
    run_proxlab(toy, "connect", "toy", server.url)
    return run_proxlab(toy, "pull", "toy", **options)


def list_submitters(toy):
    return sorted(path.parent.name for path in toy.glob("submitted/*/toy"))


def find_files_with_token(toy, token):
    return [path for path in toy.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
