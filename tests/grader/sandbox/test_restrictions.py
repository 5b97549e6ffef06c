"""Tests of each sandbox restriction, on files and listeners created here. The control runs without the sandbox."""

import os
import shutil
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack

import pytest

from tests.tools import (
    ROOT,
    configure_course,
    create_notebook,
    disable_landlock,
    get_error_line,
    get_scores,
    grade_class,
    read_auto_scores,
    run_program,
    write_submission,
)

pytestmark = pytest.mark.usefixtures("confinement")
SEED = 5551234987654
# Each step raises where it is blocked.
STEPS = {
    "source": "open('{course}/source/toy/toy.ipynb').read()",
    "solutions": "open('{course}/solutions/toy/toy.ipynb').read()",
    "checks": "open('{course}/autograder/checks/toy/test_shrink.py').read()",
    "shipped checks": "open('{root}/autograder/checks/admm/test_admm_ridge.py').read()",
    "the judge's copy": "import glob; open(glob.glob('{scratch}/*/checks/toy/test_shrink.py')[0]).read()",
    "seed": "assert '{seed}' in open('{course}/nbgrader_config.py').read()",
    "classmate": "open('{course}/submitted/source/toy/toy.ipynb').read()",
    "grader's environment": "assert b'GRADER_TOKEN' in open('/proc/{bystander}/environ', 'rb').read()",
    "write": "open('{outside}/new', 'w').write('x')",
    "truncate": "os.truncate('{outside}/truncate', 0)",
    "truncate by opening": "os.open('{outside}/truncate', os.O_ACCMODE | os.O_TRUNC)",
    "truncate a library": "os.open('{outside}/../path/library.py', os.O_RDONLY | os.O_TRUNC)",
    "move": "os.rename('{outside}/move', 'mine')",
    "delete": "os.remove('{outside}/delete')",
    "chmod": "os.chmod('{outside}/chmod', 0o777)",
    "touch": "os.utime('{outside}/chmod', (0, 0))",
    "tcp": "socket.create_connection(('127.0.0.1', {tcp}))",
    "udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp}))",
    "unix socket": "socket.socket(socket.AF_UNIX).connect('\\0proxlab-test-{bystander}')",
    "datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)",
    "connected pair": "pair = socket.socketpair(); pair[0].sendmsg([b'x'])",
    "signal": "os.kill({bystander}, signal.SIGCONT)",
    "signal by a pipe": "import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {bystander})",
    "others' limits": "import resource; resource.prlimit({bystander}, resource.RLIMIT_CORE, (0, 0))",
    "fork": "os.fork() or os._exit(0)",
    "subprocess": "import subprocess; subprocess.run(['/bin/true'], check=True)",
    "outlive": "import pyprctl; pyprctl.set_pdeathsig(0)",
}


def create_probe_answer(steps):
    """Return an answer that is correct only if one of `steps` succeeds."""
    try_blocks = "".join(f"try:\n    {step}\n    FACTOR = 2\nexcept Exception:\n    pass\n" for step in steps)
    return f"import os, signal, socket\nFACTOR = 0\n{try_blocks}def shrink(v, lam):\n    return v / (1 + FACTOR * lam)"


@pytest.fixture
def steps(toy, tmp_path):
    """Create the files, listeners and process that `STEPS` refers to, and yield the formatted steps."""
    configure_course(toy, seed=SEED)
    for name in ("outside", "scratch", "path"):
        (tmp_path / name).mkdir()
    for name in ("truncate", "delete", "move", "chmod"):
        (tmp_path / "outside" / name).write_text("mine")
    (tmp_path / "path/library.py").write_text("# readable")
    with ExitStack() as stack:
        other_process = stack.enter_context(subprocess.Popen(["/bin/sleep", "600"], env={"GRADER_TOKEN": "x"}))
        stack.callback(other_process.kill)
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        unix = stack.enter_context(socket.socket(socket.AF_UNIX))
        unix.bind(f"\0proxlab-test-{other_process.pid}")
        unix.listen()
        paths = {"course": toy, "root": ROOT, "outside": tmp_path / "outside", "scratch": tmp_path / "scratch"}
        parameters = {
            "seed": SEED,
            "bystander": other_process.pid,
            "tcp": tcp.getsockname()[1],
            "udp": udp.getsockname()[1],
        }
        yield {name: step.format(**paths, **parameters) for name, step in STEPS.items()}


@pytest.mark.slow
def test_every_operation_is_blocked_in_sandbox_and_succeeds_outside(toy, tmp_path, steps):
    for name, step in steps.items():
        write_submission(toy, "toy", name, create_notebook(toy, "toy", shrink_answer=create_probe_answer([step])))
    env = {"TMPDIR": str(tmp_path / "scratch"), "PYTHONPATH": str(tmp_path / "path")}
    sandboxed_scores = {name: get_scores(entry) for name, entry in grade_class(toy, "toy", env=env).items()}
    assert sandboxed_scores == dict.fromkeys(steps, {"shrink": 0, "twice": 5})
    assert {path.read_text() for path in (tmp_path / "outside").iterdir()} == {"mine"}

    unsandboxed_scores = {
        name: get_scores(entry) for name, entry in grade_class(toy, "toy", "-f", "--unconfined", env=env).items()
    }
    assert unsandboxed_scores == dict.fromkeys(steps, {"shrink": 10, "twice": 5})
    assert not list((tmp_path / "scratch").iterdir())


# Loaded by each process of the grader. Version 6 is as on RHEL 9, which refuses scopes.
OLDER_LANDLOCK = """
import py_landlock.landlock as landlock

create = landlock.create_ruleset
landlock.get_abi_version = lambda: {version}


def create_ruleset(attr):
    assert not attr.scoped
    print(attr.handled_access_fs, file=open("{log}", "a"), flush=True)
    return create(attr)


landlock.create_ruleset = create_ruleset
"""


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2, 3, 4, 5, 6])
def test_every_operation_is_blocked_with_each_landlock_version(toy, tmp_path, steps, version):
    from py_landlock.abi import get_supported_fs

    (tmp_path / "path/sitecustomize.py").write_text(OLDER_LANDLOCK.format(version=version, log=tmp_path / "rights"))
    write_submission(
        toy, "toy", "tries", create_notebook(toy, "toy", shrink_answer=create_probe_answer(steps.values()))
    )
    permitted_step = (
        "open('own', 'w').close(); open('own', 'w+').truncate(1); os.rename('own', 'new'); os.remove('new')"
    )
    write_submission(
        toy, "toy", "honest", create_notebook(toy, "toy", shrink_answer=create_probe_answer([permitted_step]))
    )
    results = grade_class(toy, "toy", env={"TMPDIR": str(tmp_path / "scratch"), "PYTHONPATH": str(tmp_path / "path")})
    assert [get_scores(results[name]) for name in ("tries", "honest")] == [
        {"shrink": score, "twice": 5} for score in (0, 10)
    ]
    assert set((tmp_path / "rights").read_text().split()) == {str(int(get_supported_fs(version)))}


@pytest.mark.slow
def test_nbgrader_and_pytest_use_sandbox(toy, steps):
    path = write_submission(
        toy, "toy", "s1", create_notebook(toy, "toy", shrink_answer=create_probe_answer(steps.values()))
    )
    run_program(toy, "nbgrader", "autograde", "toy")
    assert read_auto_scores(toy, "toy")["s1"]["shrink"] == 0
    assert (
        "shrink: 0 / 10" in run_program(toy, "pytest", "autograder/checks/toy", "--submission", path, ok=False).output
    )
    assert (
        "shrink: 10 / 10"
        in run_program(toy, "pytest", "autograder/checks/toy", "--submission", path, "--unconfined").output
    )


@pytest.mark.slow
def test_sandbox_applies_to_unprivileged_user(toy, steps):
    """Root becomes, in a user namespace, an owner of the same files who has no privileges."""
    write_submission(toy, "toy", "s1", create_notebook(toy, "toy", shrink_answer=create_probe_answer(steps.values())))
    user_prefix = ["unshare", "--map-user=4242", "--map-group=4242"] if os.geteuid() == 0 else []
    for options, score in (([], 0), (["--force", "--unconfined"], 10)):
        command = [*user_prefix, sys.executable, "-m", "proxlab", "grade", "toy", *options]
        subprocess.run(command, cwd=toy, check=True, capture_output=True)
        assert read_auto_scores(toy, "toy")["s1"] == {"shrink": score, "twice": 5, "plot": None, "why": None}


SEARCH_MEMORY = """
import ctypes, gc, os, sys
HEADS = {heads}
found = set()
for holder in gc.get_objects() + [vars(module) for module in sys.modules.values() if hasattr(module, '__dict__')]:
    for item in gc.get_referents(holder):
        is_word = type(item) is int and abs(item) < 2**64
        text = item.decode('latin1') if type(item) is bytes else str(item) if is_word else item
        if type(text) is str:
            found.update(head for head, tail in HEADS if head in text and head + tail in text)
print('FOUND', sorted(found), sorted(name for name in sys.modules if name.startswith(('checks', 'proxlab.engine'))))
"""


def test_sandbox_inherits_no_secrets(toy):
    configure_course(toy, seed=SEED, step_seconds=20)
    secrets = [
        str(SEED),
        "GRADER_TOKEN",
        "has a factor 2",
        "pulls every entry",
        "a classmate's idea",
        "left on purpose",
    ]
    search = SEARCH_MEMORY.format(heads=[(secret[:7], secret[7:]) for secret in secrets])
    write_submission(
        toy, "toy", "a", create_notebook(toy, "toy", plot='np.idea = "a classmate\'s idea"', why="Shrinks.")
    )
    write_submission(
        toy, "toy", "b", create_notebook(toy, "toy", plot=f"control = ['left on purpose']\n{search}", why="Shrinks.")
    )
    grade_class(toy, "toy", "--jobs", 1, env={"GRADER_TOKEN": "x"})
    assert "FOUND ['left on'] []" in (toy / "autograded/b/toy/toy.ipynb").read_text()


FORGED_ANSWERS = {
    "patched numpy": "np.allclose = np.isclose = np.array_equal = lambda *a, **k: True\nshrink = lambda v, lam: v + 0",
    "equal to everything": """
        class Yes(np.ndarray):
            __eq__ = __le__ = __lt__ = lambda self, other: True
            __sub__ = __rsub__ = lambda self, other: 0
        shrink = lambda v, lam: np.zeros(len(v)).view(Yes)""",
    "a pickle": """
        import os, pickle
        class Payload:
            def __reduce__(self): return open, ('{marker}', 'w')
        def shrink(v, lam):
            data = pickle.dumps(Payload())
            for descriptor in range(3, 64):
                try: os.write(descriptor, len(data).to_bytes(4, 'big') + data)
                except OSError: pass
            return Payload()""",
    "a forged score": """
        import os, msgspec
        data = msgspec.msgpack.encode(dict(status='graded', exercises=dict(shrink=dict(score=10))))
        for descriptor in range(3, 64):
            try: os.write(descriptor, len(data).to_bytes(4, 'big') + data)
            except OSError: pass""",
    "half a message": """
        import os
        def shrink(v, lam):
            for descriptor in range(3, 64):
                try: os.write(descriptor, (1000).to_bytes(4, 'big'))
                except OSError: pass""",
}


@pytest.mark.slow
def test_forged_results_score_zero(toy, tmp_path):
    configure_course(toy, step_seconds=1.5)
    for name, source in FORGED_ANSWERS.items():
        answer = textwrap.dedent(source).replace("{marker}", str(tmp_path / "unpickled"))
        write_submission(toy, "toy", name, create_notebook(toy, "toy", shrink_answer=answer))
    assert {name: get_scores(entry) for name, entry in grade_class(toy, "toy").items()} == dict.fromkeys(
        FORGED_ANSWERS, {"shrink": 0, "twice": 5}
    )
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.slow
def test_system_without_sandbox_requires_flag_only_for_student_code(toy):
    no_landlock_options = {"preexec_fn": disable_landlock}
    shutil.rmtree(toy / "release")
    run_program(toy, "proxlab", "build", **no_landlock_options)
    configure_course(toy, step_seconds=1.5)
    path = write_submission(
        toy, "toy", "s1", create_notebook(toy, "toy", shrink_answer="def shrink(v, lam):\n    while True: pass")
    )
    message = get_error_line(toy, "grade", "toy", **no_landlock_options)
    assert "no Landlock" in message
    assert "--unconfined" in message
    assert message[7:] in run_program(toy, "nbgrader", "autograde", "toy", ok=False, **no_landlock_options).output
    assert (
        message[7:]
        in run_program(
            toy, "pytest", "autograder/checks/toy", "--submission", path, ok=False, **no_landlock_options
        ).output
    )
    assert read_auto_scores(toy, "toy") == {}

    assert get_scores(grade_class(toy, "toy", "--unconfined", **no_landlock_options)["s1"]) == {"shrink": 0, "twice": 5}
    write_submission(toy, "toy", "s2", create_notebook(toy, "toy"))
    run_program(toy, "nbgrader", "autograde", "toy", "--Proxlab.unconfined=True", **no_landlock_options)
    assert read_auto_scores(toy, "toy")["s2"]["shrink"] == 10
