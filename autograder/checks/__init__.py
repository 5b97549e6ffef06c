"""The hidden checks: a directory per assignment, with a check file and a list of mistakes per exercise."""
