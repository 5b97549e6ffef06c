"""The jobs that a worker accepts, and its replies."""

from msgspec import Struct

from proxlab.engine.spec import GradingSpec
from proxlab.models import Submission


class WorkerConfig(Struct):
    """What a worker may know and student code may not. The worker reads it only after it has forked."""

    spec: GradingSpec
    environment: dict[bytes, bytes]


class GradingJob(Struct, tag=True):
    """Grade `submission`, on every exercise or only on `exercise_id`. The reply is a `SubmissionResult`."""

    submission: Submission
    exercise_id: str | None


class BuildJob(Struct, tag=True):
    """Verify the listed mistakes of `exercise_id`, and generate its self-check. The reply is an `ExerciseBuild`."""

    exercise_id: str
    has_hints: bool


class ExerciseBuild(Struct):
    """The problems with an exercise's list of mistakes, or else the payload of its self-check."""

    problems: list[str]
    payload: str = ""


Job = GradingJob | BuildJob
