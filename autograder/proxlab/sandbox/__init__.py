"""Run student code in another process, and treat all its replies as untrusted."""
