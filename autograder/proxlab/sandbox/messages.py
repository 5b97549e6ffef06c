"""Messages between the worker and the untrusted child. They are typed MessagePack, and never pickles."""

import signal
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from proxlab.course.settings import Limits
from proxlab.outputs import Output

# confined: Landlock and seccomp. other-user: root runs the child as `nobody`. unconfined: a plain process.
Isolation = Literal["confined", "other-user", "unconfined"]

TIMEOUT_SIGNAL = signal.SIGXCPU  # asks the child to abort its statement or call
EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)  # a confined child cannot send these
# Exit statuses of the child.
OUT_OF_MEMORY = 97
INTERNAL_ERROR = 98

# Which repairs a cell gets. "runtime": definitions after an exception still run, and a stub replaces no answer.
# "all": a statement with a syntax error also fails alone. "none": the cell runs exactly as in a kernel.
Repairs = Literal["all", "runtime", "none"]


class SandboxConfig(Struct):
    """The configuration that a child receives before any student code."""

    lesson: list[str]
    files: dict[str, bytes]
    limits: Limits
    isolation: Isolation
    private_directories: list[str]  # unreadable even where they overlap the Python installation
    environment: dict[str, str] = {}  # variables that are set before the lesson runs
    allows_lesson_errors: bool = False  # as nbgrader does; otherwise an exception in the lesson stops grading
    readable_paths: list[str] = []  # the course's data outside the scratch directory
    deadline: float | None = None  # the Unix time after which no student code starts, where a platform has a timeout


class StartChild(Struct, tag=True):
    """Request to the fork server to start a child in `directory`."""

    directory: str


class ExceptionInfo(Struct):
    """Description of an exception raised in the child."""

    name: str
    message: str
    line: str = ""  # the student's own innermost line
    class_names: list[str] = []  # the names of the exception's class and of its bases

    def __str__(self) -> str:
        summary = f"{self.name}: {self.message}" if self.message else self.name
        return f"{summary}\n{self.line}".strip()[:2000]


class RunCell(Struct, tag=True):
    """Request to run the cell `source`."""

    source: str
    only_adds_names: bool  # names that had a value before the cell get it back
    is_quiet: bool  # the outputs are discarded
    draws_figures: bool
    is_test: bool  # it ends at its first error
    is_student_code: bool
    repairs: Repairs
    saved_stdout: str  # has the echo of what the student typed at each `input` prompt


class SkipCell(Struct, tag=True):
    """A cell that a kernel would have run. The child only records the substitution."""

    source: str
    reason: str


class WriteFiles(Struct, tag=True):
    """Request to write `files` into the child's working directory."""

    files: dict[str, bytes]


class RunCall(Struct, tag=True):
    """Request to call `function`. The child also sends it when student code calls an injected function."""

    function: str
    arguments: bytes
    code: str = ""  # assigns to `result`, with the keyword arguments as variables
    injected_names: list[str] = []  # functions that the worker runs during this call, instead of the student's
    callbacks: list[str] = []  # further variables of the code, which the worker also runs
    keeps_tables: bool = False  # whether sparse matrices stay sparse, and pandas' tables keep their labels
    watched_names: list[str] = []  # functions, classes and packages whose use the reply reports
    other_answers: list[str] = []  # a use inside one of these functions belongs to that answer
    global_seed: int = 0  # of the generators behind `random` and `np.random`


class Ready(Struct, tag=True):
    """Acknowledgement from the child, with `error` set if it could not start."""

    error: str | None = None


class Step(Struct, tag=True):
    """A top-level statement is about to run, or the figures to be drawn. The reply is None if it may, or else
    the reason why it is skipped, which is empty for a statement below a checkpoint.
    """

    position: tuple[int, int]  # its nesting depth in cell magics, and its index at that depth
    description: str = "this cell"
    line: int = 0
    source: str = ""


class Substitution(Struct):
    """Something that the sandbox did in place of what the student's kernel would have done."""

    reason: str  # completes a sentence about the code
    source: str = ""  # the first line of the statement, or empty if it happened during a call


class Usage(Struct):
    """Record of what ran during the calls to one function."""

    names: set[str] = set()  # of the watched names
    has_loop: bool = False  # the student's own code iterated
    has_comparison: bool = False  # it compared or printed values, as a cross-check does


class CellCompletion(Struct):
    """The values by which nbgrader scores a test cell."""

    error: str = ""  # the name of the first exception
    line: int = 0  # of the statement that raised it
    wrote_to_stderr: bool = False
    value: str = ""  # of the last line, as text


class CellDone(Struct, tag=True):
    """Reply to `RunCell` or `SkipCell`."""

    outputs: list[Output]
    completion: CellCompletion | None = None
    substitution: Substitution | None = None  # one that may have affected the cell
    was_repaired: bool = False
    bound_names: set[str] = set()  # with `only_adds_names`: the names that the cell added, deleted or rebound


class CallReply(Struct, tag=True, kw_only=True):
    """Base class of the replies to `RunCall`."""

    substitution: Substitution | None = None  # one that may have affected the call
    usage: Usage = field(default_factory=Usage)


class Returned(CallReply):
    """Reply to a call that returned the serialized `value`."""

    value: bytes
    modified_names: list[str]  # the names of the arguments that changed
    aliased_paths: list[tuple[int | str, ...]]  # of the parts of the value that share memory with an argument


class CallFailed(CallReply):
    """Reply to a call that did not return a usable value."""

    exception: ExceptionInfo | None  # None if the function is not defined, or is the stub


ChildRequest = WriteFiles | RunCell | SkipCell | RunCall
CallMessage = Returned | CallFailed | RunCall  # the child's messages during a call
_decoder = cache(msgspec.msgpack.Decoder)


def send_message(connection: Connection, message: object) -> None:
    connection.send_bytes(msgspec.msgpack.encode(message))


def receive_message(connection: Connection, message_type: Any, max_bytes: int | None = None) -> Any:
    """Receive a message of at most `max_bytes` from `connection`, and decode it as `message_type`."""
    return _decoder(message_type).decode(connection.recv_bytes(max_bytes))
