"""Capture what a kernel would send to the notebook: streams, values and figures."""

import io
import sys
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.pylabtools import print_figure
from IPython.display import publish_display_data

from proxlab.outputs import CellOutputs, Output, StreamName, select_richest_output
from proxlab.sandbox.messages import CellCompletion


class OutputCollector:
    """Collects up to `max_bytes` of the running cell's outputs."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.start_cell(quiet=True)

    def start_cell(self, quiet: bool, draws: bool = False) -> None:
        """Reset for a new cell. `quiet` discards its outputs, and `draws` renders its figures."""
        self.is_quiet, self.draws_figures = quiet, draws
        self.completion = CellCompletion()
        self.clear()

    def clear(self) -> None:
        self.outputs = CellOutputs(self.max_bytes)
        self.by_display_id: dict[str, Output] = {}

    def add_output(self, output: Output | None) -> None:
        if output and not self.is_quiet:
            self.outputs.add_output(output)

    def add_figure(self, figure: Any) -> None:
        if self.draws_figures and not self.is_quiet:
            publish_display_data({"image/png": print_figure(figure, "png")})
        else:
            self.add_output(Output("undrawn"))

    def update_output(self, display_id: str, output: Output | None) -> None:
        if output and (displayed_output := self.by_display_id.get(display_id)):
            displayed_output.kind, displayed_output.content = output.kind, output.content


class CapturedStream(io.TextIOBase):
    """Replaces sys.stdout or sys.stderr. Like a kernel's, it cannot be closed."""

    encoding = "utf-8"

    def __init__(self, name: StreamName, collector: OutputCollector) -> None:
        self.name, self.collector = name, collector

    def write(self, text: str) -> int:
        if text:
            self.collector.completion.wrote_to_stderr |= self.name == "stderr"
            self.collector.add_output(Output.from_text(self.name, text))
        return len(text)

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        pass


class CapturingPublisher(DisplayPublisher):
    """Sends the output of `display` to the shell's collector."""

    def publish(self, data: dict[str, Any], *args: Any, **options: Any) -> None:
        collector: OutputCollector = self.shell.collector
        display_id = (options.get("transient") or {}).get("display_id")
        if options.get("update"):
            collector.update_output(str(display_id), select_richest_output(data))
            return
        collector.add_output(select_richest_output(data))
        if display_id and collector.outputs.items:
            collector.by_display_id[display_id] = collector.outputs.items[-1]

    def clear_output(self, wait: bool = False) -> None:
        self.shell.collector.clear()


class CapturingDisplayHook(DisplayHook):
    """Sends the value of a cell's last expression to the shell's collector."""

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        collector: OutputCollector = self.shell.collector  # type: ignore[union-attr]
        collector.add_output(select_richest_output(format_dict))
        collector.completion.value = str(format_dict.get("text/plain", ""))[:100].encode(errors="replace").decode()


def close_figures() -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def preload_renderer() -> None:
    """Load the renderer, the fonts and the maths parser once, before any child is forked."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure()
    FigureCanvasAgg(figure)
    figure.subplots().plot([1, 5])
    figure.suptitle(r"$\|x_k\|$")
    figure.savefig(io.BytesIO(), format="png")
