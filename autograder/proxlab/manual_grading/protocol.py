"""The JSON requests of the page. Requests wait in browsers' outboxes, so each `field(name=...)` and tag is stored."""

from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from proxlab.course.mark_scheme import RubricItem

ShortName = Annotated[str, Meta(min_length=1, max_length=64)]
LongText = Annotated[str, Meta(max_length=20_000)]


class Decision(Struct, frozen=True):
    """What a marker decides about one answer."""

    item_ids: frozenset[str] = field(name="chosen", default=frozenset())
    adjustment: float = field(name="adjustment", default=0)  # without a manual score, it is the automatic one
    comment: LongText = field(name="comment", default="")
    is_final: bool = field(name="final", default=False)
    is_automatic: bool = field(name="automatic", default=False)  # final, and the automatic score counts

    @property
    def without_comment(self) -> Decision:
        return replace(self, comment="")

    def merge_change(self, before: Decision, after: Decision) -> Decision | None:
        """Apply the change from `before` to `after`, idempotently. Return None if it conflicts with another one."""
        scoring = self.without_comment if after.without_comment == before.without_comment else after.without_comment
        comment = self.comment if after.comment == before.comment else after.comment
        if self.without_comment in (before.without_comment, scoring) and self.comment in (before.comment, comment):
            return replace(scoring, comment=comment)
        return None


class ClientRequest(Struct, kw_only=True, tag_field="do"):
    marker: ShortName = field(name="marker")
    client_id: ShortName = field(name="seat")


class QuestionRequest(ClientRequest, kw_only=True):
    question_id: str = field(name="question")
    shows_names: bool = field(name="names", default=False)


class OpenAnswerRequest(QuestionRequest, tag="open"):
    """Lease the answer of `grade_id`, or else the first free, unmarked one whose key follows `previous_key`."""

    grade_id: str | None = field(name="id", default=None)
    previous_key: str = field(name="after", default="")


class SaveDecisionRequest(QuestionRequest, tag="save"):
    """Change the decision on the identical answers of `grade_ids`. A conflict on the first refuses the request."""

    grade_ids: Annotated[list[str], Meta(min_length=1)] = field(name="group")
    answer_key: str = field(name="key")
    before: Decision = field(name="before")
    after: Decision = field(name="after")


class ChangeItemRequest(QuestionRequest, tag="item"):
    """Replace the rubric item `before` with `after`. With None for either, add or remove an item."""

    before: RubricItem | None = field(name="before")
    after: RubricItem | None = field(name="after")


class ProgressRequest(QuestionRequest, tag="progress"):
    """Get the progress of every question, and renew the client's lease."""


class OverviewRequest(QuestionRequest, tag="overview"):
    """List every answer to the question."""


class ReleaseLeaseRequest(QuestionRequest, tag="leave"):
    """Release the lease of a page that is closing."""


class SearchRequest(ClientRequest, tag="search"):
    """Find students by id, name or email address."""

    query: Annotated[str, Meta(max_length=200)]


class StudentRequest(ClientRequest, tag="student"):
    """Get all scores of `student_id`."""

    student_id: str


class OverrideRequest(ClientRequest, tag="override"):
    """Change one score of `student_id`, unless it or its answer has changed since `version` was sent."""

    student_id: str
    question_id: str
    version: str
    reason: LongText
    score: float | None = None  # None leaves it unchanged
    extra_credit: float | None = None  # likewise
    withdraws_override: bool = False


ApiRequest = (
    OpenAnswerRequest
    | SaveDecisionRequest
    | ChangeItemRequest
    | ProgressRequest
    | OverviewRequest
    | ReleaseLeaseRequest
    | SearchRequest
    | StudentRequest
    | OverrideRequest
)
