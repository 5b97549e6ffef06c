"""Infer the base of a course that recorded none, from the archive of the releases that did not record one."""

import tarfile
from collections import defaultdict
from pathlib import Path

from proxlab.course.upstream import UPSTREAM_DIRECTORY, Snapshot, is_shared, select_shared_files, split_snapshots
from proxlab.updating.notebook_merge import index_cells, parse_notebook

# One directory per release, the oldest first, with its source/ and autograder/checks/.
RELEASES_ARCHIVE = Path(UPSTREAM_DIRECTORY, "releases.tar.xz")


def read_releases(shipped_directory: Path) -> dict[str, dict[str, Snapshot]]:
    """Return the snapshots of the releases archived in `shipped_directory`, by release name and assignment id."""
    files: dict[str, dict[str, bytes]] = defaultdict(dict)
    with tarfile.open(shipped_directory / RELEASES_ARCHIVE, "r|xz") as archive:
        for member in archive:
            if file := archive.extractfile(member):
                release_name, _, name = member.name.partition("/")
                files[release_name][name] = file.read()
    return {release_name: split_snapshots(release_files) for release_name, release_files in files.items()}


def infer_base(local: Snapshot, candidates: dict[str, Snapshot], assignment_id: str) -> tuple[str, Snapshot]:
    """Return the name and the snapshot of the one of `candidates` that differs from `local` in the fewest lines.

    The shared files are compared separately, since `proxlab add` did not replace them. A tie goes to the first, oldest
    candidate, with which a doubtful line is a conflict and not a silently missed correction.
    """
    local_lines = _index_lines(local)
    candidate_lines = {name: _index_lines(snapshot) for name, snapshot in candidates.items()}

    def find_nearest(keys: list[tuple[str, str]]) -> str:
        return min(
            candidates,
            key=lambda name: sum(len(local_lines[key] ^ candidate_lines[name].get(key, set())) for key in keys),
        )

    release_name = find_nearest([key for key in local_lines if not is_shared(key[0], assignment_id)])
    shared_release_name = find_nearest([key for key in local_lines if is_shared(key[0], assignment_id)])
    base = {name: content for name, content in candidates[release_name].items() if not is_shared(name, assignment_id)}
    shared_files = select_shared_files(candidates[shared_release_name], assignment_id)
    return release_name, base | {name: content for name, content in shared_files.items() if name in local}


def _index_lines(snapshot: Snapshot) -> dict[tuple[str, str], set[bytes]]:
    """Return the lines of each file and of each notebook cell in `snapshot`, by file name and cell key."""
    lines = {}
    for name, content in snapshot.items():
        if name.endswith(".ipynb"):
            for key, cell in index_cells(parse_notebook(content)).items():
                lines[name, key] = set(cell["source"].encode(errors="replace").splitlines())
        else:
            lines[name, ""] = set(content.splitlines())
    return lines
