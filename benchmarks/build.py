"""Times `proxlab build` in a new course, and again with nothing changed."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.courses import open_checkouts
from benchmarks.processes import time_command
from benchmarks.tables import Row, format_seconds, print_machine, print_table


def measure_build(name: str, checkout: Path, arguments: list[str]) -> Row:
    """Return the row `name`, with the times of `proxlab build` with `arguments` in a new course of `checkout`."""
    with TemporaryDirectory() as directory:
        time_command(Path(directory), "proxlab", "init", directory, checkout=checkout)
        row = {"Version": name}
        for heading in ("`build`", "With nothing changed"):
            seconds = time_command(Path(directory), "proxlab", "build", *arguments, checkout=checkout)
            row[heading] = format_seconds(seconds)
        return row


@click.command()
@click.argument("assignment", required=False)
@click.option("--against", metavar="COMMIT", help="Also time this commit of proxlab, on its own course.")
def main(assignment: str | None, against: str | None) -> None:
    """Time the build of ASSIGNMENT, by default of all assignments."""
    arguments = [assignment] if assignment else []
    print_machine()
    with open_checkouts(against) as checkouts:
        print_table(measure_build(name, checkout, arguments) for name, checkout in checkouts.items())


if __name__ == "__main__":
    main()
