"""Where other programs call the grader: nbgrader's commands, and Gradescope."""
