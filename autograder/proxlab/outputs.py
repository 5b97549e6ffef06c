"""Cell outputs, in one representation for saved notebooks and reruns. All of their content is untrusted."""

import base64
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, get_args

from msgspec import Struct, field

StreamName = Literal["stdout", "stderr"]
ImageType = Literal["image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml"]
TextType = Literal["text/html", "text/markdown", "text/latex", "text/plain"]
OutputKind = Literal[
    StreamName, ImageType, TextType, "error", "undrawn"
]  # undrawn: a figure that the student had saved
STREAM_NAMES: tuple[StreamName, ...] = get_args(StreamName)
IMAGE_TYPES: tuple[ImageType, ...] = get_args(ImageType)
TEXT_TYPES: tuple[TextType, ...] = get_args(TextType)

MAX_CELL_TEXT_BYTES = 100_000  # so that one cell cannot exhaust the notebook's budget
MIN_CELL_TEXT_BYTES = 2_000  # kept for each cell after the notebook's budget is exhausted
OUTPUT_OVERHEAD_BYTES = 200  # charged for each output, so that their number is limited too
TRUNCATION_NOTICE = "[Further output was cut.]"
INLINE_IMAGE = re.compile(r"data:image/(?:png|jpe?g|gif|webp|svg\+xml);base64,[A-Za-z0-9+/=]+")  # as Colab saves one
OVERWRITTEN_LINE = re.compile(r"^.*\r(?=[^\r\n])", re.MULTILINE)
PROGRESS_BAR = re.compile(
    r"\d%\|[^|]{0,300}\||\[\d+(?::\d\d){1,2}(?:<[\d:?]+)?, +[\d.?]+ ?\w*/\w|(?:Float|Int)Progress\("
)
WIDGET = "application/vnd.jupyter.widget-view+json"
# HTML that is readable only with its style sheet, such as scikit-learn's diagram of an estimator.
STYLED_REPR = re.compile(r"""class=["'](?:\w+-text-repr-fallback|sk-top-container)""")


class Output(Struct):
    """One output of a cell: a stream, an image, a text representation or an error."""

    kind: OutputKind = field(name="kind")
    content: bytes = field(name="content", default=b"")

    @classmethod
    def from_text(cls, kind: OutputKind, text: str) -> Output:
        return cls(kind, text.encode(errors="replace"))

    @property
    def text(self) -> str:
        """The text as Jupyter displays it: a progress bar keeps only its last state."""
        return OVERWRITTEN_LINE.sub("", self.content.decode(errors="replace")).replace("\r", "")

    @property
    def is_image(self) -> bool:
        return self.kind in IMAGE_TYPES

    @property
    def is_rich(self) -> bool:
        """True for images and for HTML, which may embed images and cannot be truncated like text."""
        return self.is_image or self.kind == "text/html"

    @property
    def data_url(self) -> str:
        return f"data:{self.kind};base64,{base64.b64encode(self.content).decode()}"


def has_error(outputs: list[Output]) -> bool:
    return any(output.kind == "error" for output in outputs)


def create_interactive_placeholder() -> Output:
    """Return HTML without text, which the pages label as an interactive output."""
    return Output("text/html", b"<div></div>")


def select_richest_output(bundle: Mapping[str, object]) -> Output | None:
    """Select the representation to display from the MIME `bundle` of an output or an attachment.

    A widget's text describes only its initial state, so a progress bar is omitted and any other gets a placeholder.
    """
    plain_text, html = str(bundle.get("text/plain") or ""), str(bundle.get("text/html") or "")
    if WIDGET in bundle and not any(bundle.get(kind) for kind in IMAGE_TYPES):
        return None if PROGRESS_BAR.search(plain_text) else create_interactive_placeholder()
    if plain_text and STYLED_REPR.search(html):
        return Output.from_text("text/plain", plain_text)
    for kind in (*IMAGE_TYPES, *TEXT_TYPES):
        content = bundle.get(kind)
        if isinstance(content, bytes):
            return Output(kind, content)
        if not isinstance(content, str) or not content:
            continue
        if kind in TEXT_TYPES or kind == "image/svg+xml":
            return Output.from_text(kind, content)
        with suppress(ValueError):
            return Output(kind, base64.b64decode(content))
    return None


class CellOutputs:
    """One cell's outputs, with separate byte limits for text and images so that neither displaces the other."""

    def __init__(self, max_image_bytes: int, max_text_bytes: int = MAX_CELL_TEXT_BYTES) -> None:
        self.remaining_image_bytes, self.remaining_text_bytes = max_image_bytes, max_text_bytes
        self.items: list[Output] = []
        self.is_truncated = False

    def add_output(self, output: Output) -> None:
        """Append `output`, merging consecutive writes to a stream. Truncate or drop it if it exceeds its limit."""
        size = len(output.content)
        if output.is_rich:
            self.remaining_image_bytes -= size + OUTPUT_OVERHEAD_BYTES
            if self.remaining_image_bytes >= 0:
                self.items.append(output)
            else:
                self._mark_truncated()
        elif (
            output.kind in STREAM_NAMES
            and self.items
            and self.items[-1].kind == output.kind
            and self.remaining_text_bytes > 0
        ):
            self.items[-1] = Output(output.kind, self.items[-1].content + output.content[: self.remaining_text_bytes])
            self._consume_text_bytes(size)
        elif self.remaining_text_bytes > 0:
            self.items.append(Output(output.kind, output.content[: self.remaining_text_bytes]))
            self._consume_text_bytes(size + OUTPUT_OVERHEAD_BYTES)
        elif output.kind not in STREAM_NAMES and not any(previous.kind == output.kind for previous in self.items[-10:]):
            self.items.append(
                Output(output.kind, output.content[:MIN_CELL_TEXT_BYTES])
            )  # keep an error that follows truncated output

    def _consume_text_bytes(self, size: int) -> None:
        self.remaining_text_bytes -= size
        if self.remaining_text_bytes <= 0:
            self._mark_truncated()

    def _mark_truncated(self) -> None:
        if not self.is_truncated:
            self.items.append(Output.from_text("text/plain", TRUNCATION_NOTICE))
        self.is_truncated = True


class OutputBudget:
    """The byte limit on a notebook's outputs. Each manually graded question has a separate, equal budget."""

    def __init__(self, max_bytes: int) -> None:
        self.remaining_bytes: dict[str | None, tuple[int, int]] = defaultdict(lambda: (max_bytes, max_bytes))

    def truncate_outputs(self, outputs: list[Output], question_id: str | None) -> list[Output]:
        """Return `outputs` truncated to the remaining budget of `question_id`, or of the notebook if it is None."""
        image_bytes, text_bytes = self.remaining_bytes[question_id]
        cell_outputs = CellOutputs(image_bytes, min(max(text_bytes, MIN_CELL_TEXT_BYTES), MAX_CELL_TEXT_BYTES))
        for output in outputs:
            cell_outputs.add_output(output)
        image_bytes -= sum(
            len(output.content) + OUTPUT_OVERHEAD_BYTES for output in cell_outputs.items if output.is_rich
        )
        text_bytes -= sum(
            len(output.content) + OUTPUT_OVERHEAD_BYTES for output in cell_outputs.items if not output.is_rich
        )
        self.remaining_bytes[question_id] = image_bytes, text_bytes
        return cell_outputs.items
