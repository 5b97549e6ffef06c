"""Each question's rubric, and the items selected for each mark. The score itself is in nbgrader's tables."""

import msgspec
import sqlalchemy as sql
from sqlalchemy.orm import Session

from proxlab.course.mark_scheme import RubricItem
from proxlab.gradebook.tables import GRADES, MARKINGS, RUBRICS, SCORE_CHANGES, upsert_row
from proxlab.models import Cell

Rubric = list[RubricItem]


def load_rubric(session: Session, cell_key: str) -> Rubric | None:
    """Return the stored rubric of `cell_key`. It is None until first used or changed, and the guide's applies."""
    return msgspec.convert(session.scalar(sql.select(RUBRICS.c.rubric).filter_by(cell=cell_key)), Rubric | None)


def save_rubric(session: Session, cell_key: str, rubric: Rubric) -> None:
    upsert_row(session, RUBRICS, {"cell": cell_key}, {"rubric": msgspec.to_builtins(rubric)})


def rescale_rubric(session: Session, cell_key: str, factor: float) -> None:
    """Multiply the rubric items and the adjustments of `cell_key` by `factor`."""
    cell_filter = MARKINGS.c.grade.in_(sql.select(GRADES.c.id).filter_by(cell_id=cell_key))
    session.execute(sql.update(MARKINGS).where(cell_filter).values(adjustment=MARKINGS.c.adjustment * factor))
    if rubric := load_rubric(session, cell_key):
        scaled_items = [RubricItem(round(item.points * factor, 4), item.description, item.id) for item in rubric]
        save_rubric(session, cell_key, scaled_items)


def move_marking(session: Session, old_grade_id: str, new_grade_id: str) -> None:
    """Reassign the marking and the score log of `old_grade_id` to `new_grade_id`, replacing its marking."""
    session.execute(sql.delete(MARKINGS).filter_by(grade=new_grade_id))
    session.execute(sql.update(MARKINGS).filter_by(grade=old_grade_id).values(grade=new_grade_id))
    session.execute(sql.update(SCORE_CHANGES).filter_by(grade=old_grade_id).values(grade=new_grade_id))


def get_marked_version(session: Session, grade_id: str) -> str | None:
    """Return the version of the answer that `grade_id` was marked for, if the answer has changed since."""
    return session.scalar(sql.select(MARKINGS.c.marked_version).filter_by(grade=grade_id))


def set_marked_version(session: Session, grade_id: str, version: str | None) -> None:
    upsert_row(session, MARKINGS, {"grade": grade_id}, {"marked_version": version})


def save_marked_cells(session: Session, grade_id: str, cells: list[Cell]) -> None:
    """Store the `cells` that `grade_id` was marked for, so that a marker can see later changes."""
    content = msgspec.msgpack.encode(cells) if cells else None
    upsert_row(session, MARKINGS, {"grade": grade_id}, {"marked_cells": content})


def load_marked_cells(session: Session, grade_id: str) -> list[Cell]:
    content = session.scalar(sql.select(MARKINGS.c.marked_cells).filter_by(grade=grade_id))
    return msgspec.msgpack.decode(content, type=list[Cell]) if content else []
