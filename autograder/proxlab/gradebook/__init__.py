"""nbgrader's gradebook, the only store of grades."""
