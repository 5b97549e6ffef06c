"""Expectations of checks, and the diagnosis and scoring of answers that fail them."""
