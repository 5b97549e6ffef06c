"""The digests of released cells in release-history/, which distinguish a corrected cell from a student's edit."""

import unicodedata
from hashlib import sha256
from pathlib import Path

import msgspec

from proxlab.exceptions import UserError
from proxlab.filesystem import write_file

Manifest = dict[str, str]  # the id of each cell of one release, by the digest of its source


def hash_source(text: str) -> str:
    """Return a short digest of `text` after normalizing line endings, Unicode and surrounding whitespace."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return sha256(unicodedata.normalize("NFC", text).strip().encode(errors="replace")).hexdigest()[:16]


def read_manifests(path: Path) -> list[Manifest]:
    """Return the manifests in the history file `path`, oldest first."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[Manifest]) if path.exists() else []
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. Restore it, or delete it to forget earlier releases.") from None


def record_manifest(path: Path, manifest: Manifest) -> None:
    """Append `manifest` to the history file `path`, unless it is already recorded."""
    if manifest not in (manifests := read_manifests(path)):
        write_file(path, msgspec.json.format(msgspec.json.encode([*manifests, manifest])) + b"\n")
