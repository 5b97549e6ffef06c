"""The graded cells of an assignment, with the statement, model answer and guide that a marker sees."""

from dataclasses import dataclass, field

from proxlab.course.mark_scheme import RubricItem, compute_rubric_scale, extract_model_answer, read_guide
from proxlab.gradebook.repository import AssignmentRepository
from proxlab.models import Cell
from proxlab.submissions.reader import read_cell


@dataclass
class GradedQuestion:
    """A graded cell: a written answer, a plot, a task or an automatic exercise."""

    id: str
    title: str
    cell_key: str  # in the gradebook
    comment_cell_key: str | None  # of the cell that stores its comment
    is_exercise: bool
    is_task: bool = False  # it has no answer cell
    statement_cells: list[Cell] = field(default_factory=list)
    model_cells: list[Cell] = field(default_factory=list)
    guide_items: list[RubricItem] = field(default_factory=list)
    guide_text: str = ""


def load_questions(repository: AssignmentRepository) -> dict[str, GradedQuestion]:
    """Return the questions of `repository` by id, in the notebook's order.

    The gradebook of a closed assignment may have cells that the release has since lost. Those come last.
    """
    course, release = repository.course, repository.release
    source_cells = {cell.id: cell for cell in course.read_cells("source", repository.assignment_id)}
    outputs = {cell.id: read_cell(cell.raw).outputs for cell in course.read_cells("solution", repository.assignment_id)}
    cell_keys = {name: key for names in repository.marks.graded_cell_ids.values() for key, name in names.items()}
    comment_keys = {name: key for names in repository.marks.commented_cell_ids.values() for key, name in names.items()}
    questions, comment_key = {}, None
    for question_id, cells in release.cells_by_graded_id.items():
        comment_key = next((comment_keys[cell.id] for cell in reversed(cells) if cell.id in comment_keys), comment_key)
        if question_id not in cell_keys:
            continue
        text_cells = [cell for cell in cells if cell.kind == "markdown" and cell.role != "answer"]
        answer_cells = [source_cells[cell.id] for cell in cells if cell.role == "answer" and cell.id in source_cells]
        answer_cells.sort(key=lambda cell: cell.id != question_id)
        graded_cell = source_cells.get(question_id, cells[-1])
        heading_cell = source_cells.get(cells[0].id, cells[0])
        guide_items, guide_text = read_guide(graded_cell, compute_rubric_scale(graded_cell, heading_cell))
        title = release.titles[question_id]
        if len(release.notebooks) > 1:
            title = f"`{question_id.partition(':')[0]}` {title}"
        questions[question_id] = GradedQuestion(
            id=question_id,
            title=title,
            cell_key=cell_keys[question_id],
            comment_cell_key=comment_key,
            is_exercise=question_id in release.exercises,
            is_task=question_id not in release.exercises and question_id not in release.questions,
            statement_cells=[
                Cell("markdown", cell.source, cell.id, images=read_cell(cell.raw).images) for cell in text_cells
            ],
            model_cells=[
                Cell(cell.kind, extract_model_answer(cell), cell.id, outputs=outputs.get(cell.id, []))
                for cell in answer_cells
            ],
            guide_items=guide_items,
            guide_text=guide_text,
        )
    return questions | {
        name: GradedQuestion(name, name, key, comment_keys.get(name), is_exercise=name not in comment_keys)
        for name, key in cell_keys.items()
        if name not in questions
    }
