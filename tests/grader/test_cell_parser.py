"""Tests that compare the static analysis of cells with their execution."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from proxlab.cell_parser import ANY_NAME, NameGraph, parse_cell

STATEMENT_TEMPLATES = [
    "{0} = {1}",
    "{0} += {1}",
    "{0}, {1} = {2}, 1",
    "del {0}",
    "for {0} in [{1}]: {2} = 1",
    "import math as {0}",
]
STATEMENT_TEMPLATES += [
    "def {0}({1}={2}): return {1}",
    "def {0}():\n    {1} = {2}\n    return {1}",
    "{0} = lambda {1}: {2}",
]
STATEMENT_TEMPLATES += [
    "{0} = [{1} for {1} in [{2}]]",
    "print({0}())",
    "if {0}:\n    {1} = ({2} := 3)",
    "class {0}: {1} = {2}",
]
STATEMENT_TEMPLATES += [
    "for _ in [1]:\n    {0} = {1}\n    print({2})",
    "for _ in [1]:\n    if not {0}: {1} = 1\n    print({2})",
]
NAME = st.sampled_from("abc")
STATEMENT = st.builds(str.format, st.sampled_from(STATEMENT_TEMPLATES), NAME, NAME, NAME)


class RecordingNamespace(dict):
    """A namespace that records the names that are read before they are written."""

    def __getitem__(self, name):
        self.read_names |= {name} - self.written_names
        return super().__getitem__(name)

    def __setitem__(self, name, value):
        self.written_names.add(name)
        super().__setitem__(name, value)


@given(STATEMENT)
def test_parser_finds_every_bound_and_read_name(source):
    initial_values = {"a": 101, "b": 202, "c": 303}
    namespace = RecordingNamespace(initial_values)
    namespace.read_names, namespace.written_names = set(), set()
    with suppress(TypeError):
        exec(source, dict(initial_values), namespace)
    [statement] = parse_cell(source)
    assert {name for name in initial_values if namespace.get(name) != initial_values[name]} <= statement.bound_names
    assert namespace.read_names & initial_values.keys() <= statement.read_names


@given(st.text("ab=(%!?\n \0:", max_size=20))
def test_any_text_can_be_parsed(source):
    assert NameGraph([source]).find_dependencies({"a"}) >= {"a"}


def test_parameters_are_not_globals_and_magics_are_parsed():
    sources = ["%%time\ndef f(A):\n    return g(A)", "!pip install x\ndef g(b):\n    return b * K\ng?", "%time K = m"]
    assert NameGraph(sources).find_dependencies({"f"}) == {"f", "g", "K", "m"}


def test_unknown_magics_and_namespace_access_may_involve_any_name():
    assert all(ANY_NAME in parse_cell(source)[0].bound_names for source in ("%run a.py", "%%cython\nint a"))
    assert ANY_NAME in NameGraph(["def f(): return globals()['K']"]).find_dependencies({"f"})
