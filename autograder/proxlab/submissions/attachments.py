"""The files submitted with a notebook: modules, data and images."""

import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from proxlab.filesystem import get_relative_name
from proxlab.outputs import ImageType, Output

# Appended by Canvas or a browser to a duplicate file name.
DUPLICATE_SUFFIX = re.compile(r"(-[0-9a-f]+| ?\(\d+\))*(?=\.\w+$)")
IMAGE_TYPES_BY_SUFFIX: dict[str, ImageType] = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".svg": "image/svg+xml",
}


def get_image_key(address: str) -> str:
    """Return the case-folded base name of `address`, since platforms drop directories and Windows ignores case."""
    return re.split(r"[/\\]", unquote(address).partition("?")[0])[-1].casefold()


def resolve_image(address: str, names: Container[str]) -> str | None:
    """Return the image in `names` that `address` refers to, or None."""
    address = address.removeprefix("attachment:")
    return next((name for name in (address, unquote(address), get_image_key(address)) if name in names), None)


class Attachments:
    """The files at `paths` that accompany a notebook, loaded up to a total of `max_bytes`."""

    def __init__(self, notebook_path: Path, paths: list[Path], directory: Path, max_bytes: int) -> None:
        self.names: list[str] = []
        self.files: dict[str, bytes] = {}  # by path relative to the notebook; modules are dropped last
        self.shown_names: set[str] = set()
        self.remaining_bytes = remaining_file_bytes = max_bytes
        for path in sorted(paths, key=lambda path: path.suffix != ".py"):
            base_directory = notebook_path.parent if path.is_relative_to(notebook_path.parent) else directory
            name = get_relative_name(path, base_directory)
            self.names.append(name)
            with suppress(OSError):
                if path.stat().st_size <= remaining_file_bytes:
                    self.files[name] = path.read_bytes()
                    remaining_file_bytes -= len(self.files[name])

    def get_runtime_files(self) -> dict[str, bytes]:
        """Return the files for the sandbox. A module with a duplicate suffix also gets its importable name."""
        modules = {
            DUPLICATE_SUFFIX.sub("", name): content for name, content in self.files.items() if name.endswith(".py")
        }
        return modules | self.files

    def find_referenced_images(self, text: str) -> dict[str, str]:
        """Return the data URLs of the images that `text` references, by image key."""
        text = text.casefold()
        images: dict[str, str] = {}
        for name in self.image_names:
            for key in (get_image_key(name), get_image_key(DUPLICATE_SUFFIX.sub("", name))):
                if key not in images and (key in text or quote(key).casefold() in text):
                    images |= self._embed_image(key, name)
                    break
        return images

    def select_images(self, names: list[str]) -> dict[str, str]:
        """Return the data URLs of the images among the files `names`, by image key."""
        selected_names = [name for name in self.image_names if name in names]
        return {
            key: url for name in selected_names for key, url in self._embed_image(get_image_key(name), name).items()
        }

    @property
    def image_names(self) -> list[str]:
        return [name for name in self.files if PurePosixPath(name).suffix.lower() in IMAGE_TYPES_BY_SUFFIX]

    def _embed_image(self, key: str, name: str) -> dict[str, str]:
        """Return the data URL of the file `name` under `key`. Each use is a copy, and counts against the limit."""
        self.shown_names.add(name)
        self.remaining_bytes -= len(self.files[name])
        kind = IMAGE_TYPES_BY_SUFFIX[PurePosixPath(name).suffix.lower()]
        return {key: Output(kind, self.files[name]).data_url} if self.remaining_bytes >= 0 else {}
