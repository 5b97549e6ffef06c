"""An exercise's list of mistakes. A mistake is a message, a cost, and edits of the reference answer."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from proxlab.checking.edits import Edit, EditTarget, describe_ambiguities, select_edit_targets
from proxlab.exceptions import UserError

Changes = dict[str, str]  # new text by old text. `start` adds a first statement, and `end` one before the last.
IGNORED_ARGUMENT_MESSAGE = (
    "The argument {} is ignored: a fixed value, or a variable of the notebook, is used in its place."
)
IGNORED_ARGUMENT_SHARE = 0.2
LOCAL_NAMES_FILE = "local_names.toml"  # in the checks directory


class AlsoRight(Struct, forbid_unknown_fields=True, eq=False, kw_only=True):
    """A correct alternative to the reference answer, on top of which mistakes are recognised too."""

    edits: list[Changes] = []
    C: list[
        int | float | tuple[int | bool, ...]
    ] = []  # values for a constant of this name in the edits. Others are fitted from there.
    read: str | None = None  # an expression that reads C off each of the student's results instead

    def __post_init__(self) -> None:
        try:
            compile(self.read or "0", "<read>", "eval")
        except SyntaxError:
            raise ValueError(f"`read` must be a Python expression, and is {self.read!r}") from None


class Mistake(AlsoRight, kw_only=True, eq=False):
    """A known mistake, with the message that the student sees and its cost."""

    says: str
    costs: Annotated[float, Meta(gt=0, le=1)]  # a share of the exercise's points
    calls: list[str] = []  # in place of edits: a wrong answer that calls one of these and has no loop of its own
    forbids: list[str] = []  # in place of edits: any answer, even a right one, that uses such a name or module

    def __post_init__(self) -> None:
        if sum(map(bool, (self.edits, self.calls, self.forbids))) != 1:
            raise ValueError("A mistake has either edits or calls or forbids")
        super().__post_init__()


class MistakeList(Struct, forbid_unknown_fields=True):
    """The mistakes and correct alternatives that are listed for one function."""

    mistake: list[Mistake] = []
    also_right: list[AlsoRight] = []
    include: list[str] = []  # files of shared mistakes, from the checks directory


@dataclass(frozen=True)
class Mutation:
    """One set of text replacements from a listed `entry`, with a value for its constant."""

    entry: AlsoRight
    changes: Edit
    constant: Any = None
    is_fitted: bool = False
    target: EditTarget | None = field(default=None, compare=False)  # None if `changes` apply to any version

    @property
    def mistake(self) -> Mistake | None:
        return self.entry if isinstance(self.entry, Mistake) else None

    def __str__(self) -> str:
        return ", ".join(f"{old!r} = {new!r}" for old, new in self.changes)


def read_mistake_lists(path: Path) -> dict[str, MistakeList]:
    """Return the lists of mistakes in `path` by function name. The file need not exist."""
    mistake_lists: dict[str, MistakeList] = _decode_toml(path, dict[str, MistakeList]) if path.exists() else {}
    for mistake_list in mistake_lists.values():
        for name in mistake_list.include:  # those with edits are chosen by `list_mutations`
            mistake_list.mistake += [
                mistake for mistake in _decode_toml(path.parents[1] / name, MistakeList).mistake if not mistake.edits
            ]
    return mistake_lists


def list_mutations(mistake_list: MistakeList, source: str, path: Path) -> list[Mutation]:
    """Return the mutations of `source` in `mistake_list`, which was read from `path`.

    All the exercise's own edits must apply, and at least one of each included entry. Otherwise raise a `UserError` with
    one line for each that does not.
    """
    # Each group needs one edit that applies. Its label says where it is listed.
    groups = [
        (f"In {path.name}, this edit does not apply to the reference answer", entry, [changes])
        for entry in [*mistake_list.mistake, *mistake_list.also_right]
        for changes in entry.edits
    ]
    for name in mistake_list.include:
        shared_list: MistakeList = _decode_toml(path.parents[1] / name, MistakeList)
        groups += [
            (f"{path.name} includes {name}, where none of these edits applies", entry, entry.edits)
            for entry in [*shared_list.mistake, *shared_list.also_right]
            if entry.edits
        ]
    if not groups:
        return []
    locals_path = path.parents[1] / LOCAL_NAMES_FILE
    listed_locals = _decode_toml(locals_path, dict[str, str]) if locals_path.exists() else {}
    edit_groups = [[tuple(edit.items()) for edit in edits] for *_, edits in groups]
    target, *rivals = select_edit_targets(source, edit_groups, listed_locals)
    mutations, problems = [], []
    for label, entry, edits in groups:
        applicable = _expand_entry(entry, [edit for edit in edits if target.apply_edit(tuple(edit.items()))], target)
        mutations += applicable
        if not applicable:
            listing = "; ".join(str(Mutation(entry, tuple(edit.items()))) for edit in edits)
            problems.append(f"{label}: {listing}. {target.describe_mismatch(tuple(edits[0].items()))}")
    if not problems:
        problems = [f"In {path.name}, {problem}" for problem in describe_ambiguities(target, rivals)]
    if problems:
        raise UserError("\n".join(problems))
    return mutations


def list_ignored_argument_mutations(parameters: list[str], defaults: dict[str, Any]) -> list[Mutation]:
    """Return mutations that replace each of `parameters` with its value in `defaults` or with a constant."""
    mutations = []
    for name in parameters:
        message = IGNORED_ARGUMENT_MESSAGE.format(name)
        if name in defaults:
            edits = [{"start": f"{name} = {defaults[name]!r}"}]
            mutations += _expand_entry(Mistake(says=message, costs=IGNORED_ARGUMENT_SHARE, edits=edits), edits)
        edits = [{"start": f"{name} = C"}]
        mutations += _expand_entry(Mistake(says=message, costs=IGNORED_ARGUMENT_SHARE, edits=edits, C=[1.0]), edits)
    return mutations


def _expand_entry(entry: AlsoRight, edits: list[Changes], target: EditTarget | None = None) -> list[Mutation]:
    """Return a mutation of `target` for each combination of one of `edits` and a constant in `entry`."""
    values: list[Any] = entry.C[:1] if entry.read else entry.C
    return [
        Mutation(entry, tuple(changes.items()), value, target=target) for changes in edits for value in values or [None]
    ]


def _decode_toml(path: Path, result_type: Any) -> Any:
    try:
        return msgspec.toml.decode(path.read_bytes(), type=result_type)
    except (OSError, ValueError) as error:
        raise UserError(f"The mistakes in {path.name} could not be read: {error}") from None
