"""Tests that code has the same cost whether a shell or the worker itself has run the lesson."""

import linecache

from proxlab.checking.course_namespace import CourseNamespace

LESSON = """
import functools

def repeat(function):
    def call_twice(count):
        for _ in range(2):
            function(count)
    return call_twice

@repeat
def count_down(count):
    try:
        while count:
            count -= 1
    finally:
        [index for index in range(9)]

class Solver:
    def solve(self, count):
        match count:
            case int():
                for _ in range(count):
                    functools.partial(count_down, 3)()
"""


def test_shared_lesson_counts_the_same_iterations(tmp_path, monkeypatch):
    monkeypatch.setitem(linecache.cache, "<shell cell>", (0, None, LESSON.splitlines(keepends=True), "<shell cell>"))
    lesson_names = {}
    exec(compile(LESSON, "<shell cell>", "exec"), lesson_names)
    for namespace in (CourseNamespace([LESSON], [], tmp_path), CourseNamespace([], [], tmp_path, lesson_names)):
        namespace.run_sources("Solver().solve(5)", names={})
        assert namespace.iteration_count == 5 * (1 + 2 * (1 + 3))
