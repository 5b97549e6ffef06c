"""A notebook grader built on nbgrader. See docs/architecture.md for an overview."""
