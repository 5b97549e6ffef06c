"""The course directory: its settings, notebooks and reference answers."""
