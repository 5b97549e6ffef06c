"""Run the hidden checks with pytest, in a process that never runs student code."""
