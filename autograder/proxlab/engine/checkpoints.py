"""Find the positions in a notebook at which an exercise is checked, besides its end."""

from proxlab.cell_parser import parse_cell
from proxlab.engine.plans import list_effective_statements
from proxlab.sandbox.session import Checkpoint, PlannedCell

MAX_CHECKPOINTS = 6  # below the self-check, since each costs a round of the checks


def find_checkpoints(plan: list[PlannedCell], exercise_id: str, needed_names: set[str]) -> list[Checkpoint]:
    """Return the exercise's self-check, and the positions after later code that binds one of `needed_names`.

    Without a self-check, all code counts as later. A checkpoint is left out if the next one must give the same result.
    """
    self_checks = [
        index for index, code in enumerate(plan) if code.cell_id == exercise_id and code.submission_index is None
    ]
    after_definitions, after_others = [], []
    for index in range(min(self_checks, default=0), len(plan)):
        binders = [statement for statement in parse_cell(plan[index].source) if statement.may_bind(needed_names)]
        first_line = next((statement.line for statement in binders if statement.is_definition), None)
        if first_line is None:
            after_others += [Checkpoint(index + 1)] * bool(binders)
            continue
        rebinding_lines = [binder.line for binder in binders if not binder.is_definition and binder.line > first_line]
        if self_checks:  # or this may be the answer's own cell, which counts only as a whole
            after_definitions += [Checkpoint(index, line) for line in rebinding_lines[:2]]
        after_definitions.append(Checkpoint(index + 1))
    later_checkpoints = (after_others + after_definitions)[-MAX_CHECKPOINTS:]
    checkpoints = sorted({*map(Checkpoint, self_checks[:MAX_CHECKPOINTS]), *later_checkpoints})
    return [
        checkpoint
        for checkpoint, following in zip(checkpoints, [*checkpoints[1:], Checkpoint(len(plan))], strict=False)
        if following.line
        or any(_may_interfere(code, needed_names) for code in plan[checkpoint.cell_count : following.cell_count])
    ]


def _may_interfere(code: PlannedCell, needed_names: set[str]) -> bool:
    """Return whether `code` may change an answer's behaviour. The first plan has already run without the trials."""
    return not code.is_trial and any(
        statement.may_bind(needed_names) or not statement.is_definition for statement in list_effective_statements(code)
    )
