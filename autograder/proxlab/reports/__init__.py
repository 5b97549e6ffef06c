"""Renderers of results and marks: the feedback, the autograded notebook and the class report."""
