"""Load submitted files, and extract the student's cells from them."""
