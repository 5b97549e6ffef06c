"""Generates the self-checks of a release from the checks and the lists of mistakes."""
