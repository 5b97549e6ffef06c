"""Applies the edits of a list of mistakes to a reference answer that may have been renamed or reformatted.

The answer is rewritten once in the names and the format of the edits, so that grading only replaces text.
"""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from proxlab.cell_parser import find_definitions, parse_cell
from proxlab.checking.local_names import Renaming, TokenizedAnswer, count_renamed
from proxlab.checking.source_tokens import CLOSERS, normalize_fragment, remove_prose, split_fragment

Edit = tuple[tuple[str, str], ...]  # pairs of old and new text
INSERTION_KEYS = ("start", "end")


@dataclass(frozen=True)
class EditTarget:
    """A `source` that behaves like the reference answer, and to which edits apply as text."""

    source: str
    is_normalized: bool = False  # whether it has the format of `normalize_fragment`
    renaming: Renaming = field(default_factory=dict)
    original: str = ""  # the answer as it is written

    def apply_edit(self, edit: Edit) -> str | None:
        return apply_changes(self.source, edit, self.is_normalized)

    def describe_mismatch(self, edit: Edit) -> str:
        """Return why `edit` does not apply, and the remedy."""
        old = next(old for count, (old, _) in enumerate(edit, 1) if not self.apply_edit(edit[:count]))
        if old in INSERTION_KEYS:
            return (
                f"Only a function has a start and an end, and it must be valid Python. Replace text, without `{old}`."
            )
        lines = [line.strip() for line in remove_prose(self.original).split("\n")]
        hint = "".join(f", perhaps in {line!r}" for line in difflib.get_close_matches(old.strip(), lines, 1, 0.4))
        return f"No code matches {old!r}. Change the edit to the answer's present code{hint}, or delete it."


def select_edit_targets(source: str, groups: list[list[Edit]], listed_locals: dict[str, str]) -> list[EditTarget]:
    """Return the version of `source` to which an edit of the most `groups` applies, then those that fit equally well.

    The answer as it is written is preferred, so that a list that fits it exactly is never reinterpreted.
    `listed_locals` has the names for which the edits were written, by the fingerprint of an answer.
    """
    edits = list(dict.fromkeys(edit for group in groups for edit in group))

    def count_matches(target: EditTarget) -> tuple[int, int]:
        applicable = set(filter(target.apply_edit, edits))
        return sum(not applicable.isdisjoint(group) for group in groups), len(applicable)

    try:
        compile(source, "<answer>", "exec", dont_inherit=True)
    except SyntaxError:  # a cell with magics
        return [EditTarget(source)]
    code = remove_prose(source)
    answer = TokenizedAnswer(code)
    names = {token for edit in edits for change in edit for text in change for token in split_fragment(text)}
    identity = {name: name for name in answer.ordered_locals}

    def create_target(renaming: Renaming) -> EditTarget:
        return EditTarget(answer.rename_locals(renaming), True, renaming, source)

    def complete_renaming(renaming: Renaming) -> Renaming:
        """Add the locals that only new text names, and that therefore keep their names."""
        return renaming | {name: name for name in identity.keys() & names - {*renaming, *renaming.values()}}

    best = max(EditTarget(code, False, identity, source), create_target(identity), key=count_matches)
    listed = dict(zip(listed_locals.get(answer.compute_fingerprint(), "").split(), identity, strict=False))
    if count_renamed(listed) and len(names & listed.keys()) >= len(names & identity.keys()):
        best = max(create_target(listed), best, key=count_matches)
    if count_matches(best)[0] == len(groups):
        return [best]
    renamings = answer.infer_renamings(old for edit in edits for old, _ in edit if old not in INSERTION_KEYS)
    targets = [best, *(create_target(complete_renaming(renaming)) for renaming in renamings)]
    ranks = [
        (count_matches(target)[0], -count_renamed(target.renaming), count_matches(target)[1]) for target in targets
    ]
    return [target for target, rank in zip(targets, ranks, strict=True) if rank == max(ranks)]


def describe_ambiguities(target: EditTarget, rivals: list[EditTarget]) -> Iterator[str]:
    """Yield a message for each name of the edits that is another local variable in one of `rivals` than in `target`."""
    for name in sorted(target.renaming):
        local_names = sorted({other.renaming[name] for other in [target, *rivals] if name in other.renaming})
        if len(local_names) > 1:
            yield (
                f"the name `{name}` is ambiguous: it may stand for `{'` or `'.join(local_names)}` of the reference "
                "answer. Write the answer's present name in the edits."
            )


@lru_cache(maxsize=8192)
def apply_changes(source: str, changes: Edit, is_normalized: bool) -> str | None:
    """Return `source` with `changes` applied in order, or None if a text to replace is missing."""
    for old, new in changes:
        text = normalize_fragment(new) if is_normalized else new
        if old in INSERTION_KEYS:
            if not (inserted := _insert_statement(source, text, at_start=old == "start")):
                return None
            source = inserted
            continue
        pattern = normalize_fragment(old) if is_normalized else old
        if is_normalized and pattern not in source and pattern.endswith(",") and text.endswith(","):
            # Normalization has removed a trailing comma.
            closer = next((closer for closer in CLOSERS if pattern[:-1] + closer in source), ",")
            pattern, text = pattern[:-1] + closer, text[:-1] + closer
        if not pattern or pattern not in source:
            return None
        if is_normalized and not text:  # the space after deleted tokens could become indentation
            source = source.replace(f"{pattern} ", "")
        source = source.replace(pattern, text)
    return source


def _insert_statement(source: str, statement: str, at_start: bool) -> str | None:
    """Insert `statement` into the function in `source`: first if `at_start`, or else before its last statement.

    Return None if `source` is not a function, or if other mutations have made it unparsable.
    """
    function = next(iter(find_definitions(source).values()), None)
    if not (parse_cell(source)[0].node and isinstance(function, ast.FunctionDef)):
        return None
    next_statement, lines = function.body[0 if at_start else -1], source.split("\n")
    lines[next_statement.lineno - 1 : next_statement.lineno - 1] = [
        " " * next_statement.col_offset + line for line in statement.split("\n")
    ]
    return "\n".join(lines)
