"""The three-way merge of notebooks.

Cells are paired by id, since similarity cannot pair a rewritten cell. nbdime merges their order and their metadata.
Their sources are merged as text, because nbdime would call git for that, and gives other results without it.
"""

import json
from collections.abc import Collection
from copy import deepcopy
from typing import Any

from proxlab.updating.names import find_undefined_names
from proxlab.updating.text_merge import Syntax, format_conflict, merge_text

Cell = dict[str, Any]
Notebook = dict[str, Any]
GRADING_KEYS = ("grade", "solution", "task", "locked", "points", "grade_id")


def parse_notebook(content: bytes) -> Notebook:
    """Return the notebook `content` with each source as one string. Raise ValueError if it is not a notebook."""
    try:
        notebook = json.loads(content)
        for cell in notebook["cells"]:
            cell.update(source="".join(cell["source"]), metadata=dict(cell.get("metadata", {})))
            _get_graded_content(cell)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not a notebook ({error!r})") from None
    return {"metadata": {}} | notebook


def index_cells(notebook: Notebook, known_ids: Collection[str] = ()) -> dict[str, Cell]:
    """Return the cells by a unique key: the id if it is in `known_ids`, or else the grade_id, which editors keep."""
    cells: dict[str, Cell] = {}
    for cell in notebook["cells"]:
        grade_id = cell["metadata"].get("nbgrader", {}).get("grade_id")
        key = cell["id"] if cell.get("id") in known_ids else grade_id or cell.get("id", "without id")
        while key in cells:
            key += " (copy)"
        cells[key] = cell
    return cells


def merge_notebooks(base_content: bytes, local_content: bytes, shipped_content: bytes) -> tuple[bytes, list[str]]:
    """Apply the changes from `base_content` to `shipped_content` to `local_content`.

    Return the merged notebook, with conflict markers in the sources, and a description of each conflict.
    """
    base, local, shipped = map(parse_notebook, (base_content, local_content, shipped_content))
    base_cells, shipped_cells = index_cells(base), index_cells(shipped)
    local_cells = index_cells(local, base_cells)
    cells, conflicts = {}, []
    for key in local_cells | shipped_cells:
        cell, reasons = _merge_cell(base_cells.get(key), local_cells.get(key), shipped_cells.get(key))
        conflicts += [f"cell '{key}', {reason}" for reason in reasons]
        if cell:
            cells[key] = cell
    orders = [[key for key in side if key in cells] for side in (base_cells, local_cells, shipped_cells)]
    metadata = _merge_json(base["metadata"], local["metadata"], shipped["metadata"], "use-local")
    merged = local | {"cells": [cells[key] for key in _merge_order(*orders)], "metadata": metadata}
    if not conflicts:
        conflicts = _mark_undefined_names(cells, [local, shipped])
    if local.get("nbformat_minor", 0) < 5:  # such a notebook must not have cell ids
        for cell in merged["cells"]:
            cell.pop("id", None)
    if merged in (local, shipped):
        return (local_content if merged == local else shipped_content), conflicts
    merged["cells"] = [cell | {"source": cell["source"].splitlines(keepends=True)} for cell in merged["cells"]]
    return json.dumps(merged, indent=1, sort_keys=True, ensure_ascii=False).encode() + b"\n", conflicts


def _merge_cell(base: Cell | None, local: Cell | None, shipped: Cell | None) -> tuple[Cell | None, list[str]]:
    """Return the merge of `local` and `shipped`, or None if the cell is deleted, and the reason for each conflict."""
    if local is None:
        return (None if base else deepcopy(shipped)), []
    if shipped is None:
        if base is None:
            return deepcopy(local), []
        if _get_graded_content(base) == _get_graded_content(local):
            return None, []
        return local | {"source": format_conflict(local["source"], "")}, ["which you edited and the update deletes"]
    base = base or {"cell_type": local["cell_type"], "metadata": {}, "source": ""}
    syntax: Syntax = "code" if local["cell_type"] == "code" else "markdown"
    source, reasons = merge_text(base["source"], local["source"], shipped["source"], syntax)
    attributes = [
        {name: cell[name] for name in ("cell_type", "metadata", "attachments") if name in cell}
        for cell in (base, local, shipped)
    ]
    cell = _merge_json(attributes[0], attributes[1], attributes[2], "use-local")
    base_values, local_values, shipped_values = map(_get_grading_values, (base, local, shipped))
    for name in GRADING_KEYS:
        if len({base_values[name], local_values[name], shipped_values[name]}) == 3:
            reasons.append(f"{name}: yours is {local_values[name]}, shipped is {shipped_values[name]}")
            source = format_conflict(*(f"{name}: {side[name]}" for side in (local_values, shipped_values))) + source
    cell["source"] = source
    if "id" in local:
        cell["id"] = local["id"]
    if cell["cell_type"] == "code":
        saved_cell = local if source == local["source"] else {}
        cell |= {"outputs": saved_cell.get("outputs", []), "execution_count": saved_cell.get("execution_count")}
    return cell, reasons


def _get_grading_values(cell: Cell) -> dict[str, Any]:
    return {name: cell["metadata"].get("nbgrader", {}).get(name, False) for name in GRADING_KEYS}


def _get_graded_content(cell: Cell) -> tuple[object, ...]:
    """Return the parts of `cell` that running and saving it in an editor does not change."""
    return cell["cell_type"], cell["source"].strip(), _get_grading_values(cell)


def _merge_json(base: Any, local: Any, shipped: Any, strategy: str) -> Any:
    """Merge two edits of the dict `base` with nbdime, which resolves conflicts by `strategy`."""
    if local in (base, shipped) or shipped == base:
        return deepcopy(shipped if local == base else local)
    from nbdime.merging import apply_decisions, decide_merge  # takes over a second
    from nbdime.utils import Strategies

    decisions = decide_merge(base, local, shipped, Strategies({"/": strategy, "/keys": strategy}))
    return json.loads(json.dumps(apply_decisions(base, decisions)))


def _merge_order(base: list[str], local: list[str], shipped: list[str]) -> list[str]:
    """Return each key of `local` and `shipped` once. A key that both sides moved takes its first index."""
    merged = _merge_json({"keys": base}, {"keys": local}, {"keys": shipped}, "union")
    return list(dict.fromkeys([*merged["keys"], *local, *shipped]))


def _mark_undefined_names(cells: dict[str, Cell], sides: list[Notebook]) -> list[str]:
    """Mark and describe each of `cells` that reads a name which is undefined in the merge, and in none of `sides`."""
    names = find_undefined_names(_list_code(cells.values()))
    for side in sides:
        names -= find_undefined_names(_list_code(side["cells"]))
    conflicts = []
    for key, cell in cells.items():
        if cell_names := sorted(names & find_undefined_names(_list_code([cell]))):
            conflicts.append(f"cell '{key}', which uses {', '.join(cell_names)}, undefined after the update")
            cell["source"] = format_conflict(cell["source"], "")
    return conflicts


def _list_code(cells: Collection[Cell]) -> list[str]:
    return [cell["source"] for cell in cells if cell["cell_type"] == "code"]
