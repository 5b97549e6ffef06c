"""`proxlab mark`: a local web page for marking one question across the class, and for overriding a student's scores."""
