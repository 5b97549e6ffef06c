"""Code that runs inside the untrusted process. Nothing here may load a check, a solution or the seed."""
