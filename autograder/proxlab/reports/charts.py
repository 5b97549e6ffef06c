"""Coordinates for a convergence plot in SVG, in percent. Matplotlib would take longer than grading the student."""

import math
from typing import NamedTuple

from proxlab.models import Chart


class ChartCoordinates(NamedTuple):
    polylines: dict[str, str]  # SVG points by label
    x_ticks: list[tuple[float, int]]  # position and iteration
    y_ticks: list[tuple[float, int]]  # position and power of ten


def compute_chart_coordinates(chart: Chart) -> ChartCoordinates:
    """Return the curves and ticks of `chart`, with a logarithmic y axis."""
    logs = {label: [math.log10(value) for value in values] for label, values in chart.curves.items() if values}
    min_exponent = math.floor(min(map(min, logs.values()), default=0))
    max_exponent = max(math.ceil(max(map(max, logs.values()), default=0)), min_exponent + 1)
    iteration_count = max([2, *map(len, logs.values())])

    def scale_x(iteration: int) -> float:
        return round(10_000 * iteration / iteration_count) / 100

    def scale_y(log: float) -> float:
        return round(1000 * (max_exponent - log) / (max_exponent - min_exponent)) / 10

    polylines = {
        label: " ".join(f"{scale_x(k)},{scale_y(log)}" for k, log in enumerate(curve, 1))
        for label, curve in logs.items()
    }
    x_step = next(
        unit * 10**power for power in range(9) for unit in (1, 2, 5) if unit * 10**power * 6 >= iteration_count
    )
    x_ticks = [(scale_x(iteration), iteration) for iteration in range(0, iteration_count + 1, x_step)]
    y_step = math.ceil((max_exponent - min_exponent) / 6)
    y_ticks = [(scale_y(power), power) for power in range(max_exponent, min_exponent - 1, -y_step)]
    return ChartCoordinates(polylines, x_ticks, y_ticks)
