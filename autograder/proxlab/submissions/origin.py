"""The learning platform's metadata for a submission, stored with it in collected.json."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from proxlab.filesystem import write_file

ORIGIN_FILE = "collected.json"
ANONYMOUS = {
    "Canvas": ("anon",),
    "Moodle": ("Participant", "Teilnehmerin", "Participante", "Partecipante", "Deelnemer"),
}


class Origin(Struct):
    """The platform, the uploader and the upload details of a submission."""

    platform: str = field(name="platform", default="")
    id: str = field(name="id", default="")  # Canvas's user id, or Moodle's participant id
    name: str = field(name="name", default="")
    late: bool = field(name="late", default=False)
    # Grows with time: Canvas's attachment id, or the date in a plain file's name.
    attempt: int = field(name="attempt", default=0)
    content: str = field(name="content", default="")  # a digest of the files
    # The name under which the notebook, or the zip around it, was uploaded.
    upload: str = field(name="upload", default="")
    # Canvas flags it as late, but an earlier download had the same content without the flag.
    was_on_time: bool = field(name="was_on_time", default=False)

    @property
    def is_anonymous(self) -> bool:
        return self.name in ANONYMOUS.get(self.platform, ())


def read_origin(directory: Path) -> Origin:
    """Return the origin stored in `directory`, or an empty one if its file is missing or invalid."""
    try:
        return msgspec.json.decode((directory / ORIGIN_FILE).read_bytes(), type=Origin)
    except OSError, ValueError:
        return Origin()


def write_origin(directory: Path, origin: Origin) -> None:
    write_file(directory / ORIGIN_FILE, msgspec.json.encode(origin))
