"""Read the cells of a notebook file. This is more lenient than nbformat, since editors save invalid notebooks."""

import json
import unicodedata
from dataclasses import dataclass
from typing import Any

from proxlab.outputs import (
    IMAGE_TYPES,
    INLINE_IMAGE,
    TEXT_TYPES,
    WIDGET,
    Output,
    create_interactive_placeholder,
    select_richest_output,
)

MAX_CELLS = 5000
MAX_SOURCE_LENGTH = 5_000_000
OTHER_FORMATS = {b"%PDF": "a PDF", b"PK": "a zip archive or an office document", b"<": "a web page"}


class UnreadableNotebookError(Exception):
    """A file cannot be graded as a notebook. The message completes a sentence that starts with the file's name."""


@dataclass
class SavedCell:
    """A cell as saved in a submitted notebook, before it is matched to the release."""

    kind: str
    source: str
    labels: list[str]  # its grade_id, its id and Colab's id
    images: dict[str, str]
    outputs: list[Output]
    is_skipped: bool


def read_notebook(content: bytes) -> list[SavedCell]:
    """Parse the notebook file `content`. Raise UnreadableNotebookError if it is invalid or too large."""
    header = content[:1000].lstrip()
    if not header:
        raise UnreadableNotebookError("is empty")
    for signature, name in OTHER_FORMATS.items():
        if header.startswith(signature):
            raise UnreadableNotebookError(f"is {name}, not a notebook")
    try:
        cells = _get_nested(json.loads(content, strict=False), "cells")
    except RecursionError:
        raise UnreadableNotebookError("is nested too deeply to be a notebook") from None
    except ValueError as error:
        reason = "is cut short or damaged" if b"{" in header[:8] else "is not a notebook"
        raise UnreadableNotebookError(f"{reason}: its JSON is not valid ({error})") from None
    if not isinstance(cells, list):
        raise UnreadableNotebookError("is not a notebook in format 4: it has no list of cells")
    if len(cells) > MAX_CELLS:
        raise UnreadableNotebookError(f"has more than {MAX_CELLS} cells")
    saved_cells = [read_cell(cell) for cell in cells]
    if sum(len(INLINE_IMAGE.sub("", cell.source)) for cell in saved_cells) > MAX_SOURCE_LENGTH:
        raise UnreadableNotebookError(f"has more than {MAX_SOURCE_LENGTH:,} characters of code and text")
    return saved_cells


def read_cell(cell: object) -> SavedCell:
    """Parse the JSON value `cell`, ignoring fields of the wrong type."""
    labels = [
        _get_nested(cell, "metadata", "nbgrader", "grade_id"),
        _get_nested(cell, "id"),
        _get_nested(cell, "metadata", "id"),
    ]
    attachments = _get_nested(cell, "attachments")
    bundles = attachments.items() if isinstance(attachments, dict) else []
    images = {}
    for name, bundle in bundles:
        image = _read_bundle(bundle)
        if image and image.is_image:
            images[_normalize_text(name)] = image.data_url
    raw_outputs = _get_nested(cell, "outputs")
    outputs = list(map(_read_output, raw_outputs)) if isinstance(raw_outputs, list) else []
    return SavedCell(
        kind="code" if _get_nested(cell, "cell_type") == "code" else "markdown",
        source=_normalize_text(_get_nested(cell, "source")),
        labels=[label for label in labels if isinstance(label, str)],
        images=images,
        outputs=[output for output in outputs if output],
        is_skipped="skip-execution" in _normalize_text(_get_nested(cell, "metadata", "tags")),
    )


def _read_output(output: object) -> Output | None:
    """Parse the JSON value `output`. Return None if there is nothing to display."""
    kind = _get_nested(output, "output_type")
    if kind == "stream":
        stream_name = _get_nested(output, "name")
        text = _join_text(_get_nested(output, "text"))
        return Output.from_text("stderr" if stream_name == "stderr" else "stdout", text)
    if kind == "error":
        exception_name = _normalize_text(_get_nested(output, "ename"))
        message = _normalize_text(_get_nested(output, "evalue"))
        return Output.from_text("error", f"{exception_name}: {message}")
    data = _get_nested(output, "data")
    if not data or _get_nested(data, WIDGET) is not None:
        return _read_bundle(data)
    return _read_bundle(data) or create_interactive_placeholder()  # such as Plotly's own format


def _read_bundle(bundle: object) -> Output | None:
    """Return the richest representation in the MIME `bundle`, or None."""
    kinds = [kind for kind in (*IMAGE_TYPES, *TEXT_TYPES, WIDGET) if _get_nested(bundle, kind) is not None]
    return select_richest_output({kind: _join_text(_get_nested(bundle, kind)) for kind in kinds})


def _get_nested(value: object, *keys: str) -> Any:
    """Return the item of `value` at the path `keys`, or None if it is absent."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _join_text(value: object) -> str:
    """Return `value`, a string or a list of strings, as one string."""
    return "".join(part for part in (value if isinstance(value, list) else [value]) if isinstance(part, str))


def _normalize_text(value: object) -> str:
    """Return `value` as one string with normalized line endings and Unicode."""
    text = unicodedata.normalize("NFC", _join_text(value).encode(errors="replace").decode())
    return text.replace("\r\n", "\n").replace("\r", "\n")
