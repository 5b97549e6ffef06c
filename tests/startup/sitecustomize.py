"""Apply pyproject.toml's `filterwarnings` in the tests' subprocesses. conftest.py puts this directory on PYTHONPATH.

PYTHONWARNINGS cannot do this, since it matches only complete module names.
"""

import os
import sys
import warnings


class NamedCategory(type):
    """Matches warning categories by class name, so that startup does not import NumPy for its category."""

    def __subclasscheck__(cls, subclass):
        return any(base.__name__ == cls.__name__ for base in subclass.__mro__)


def install_filters():
    runs_proxlab_module = any(argument.startswith("proxlab.") for argument in sys.orig_argv)
    for line in os.environ.get("PROXLAB_WARNING_FILTERS", "").splitlines():
        action, message, category_name, module = line.split(":")
        category = NamedCategory(category_name.rpartition(".")[2], (Warning,), {})
        warnings.filterwarnings(action, message, category, f"{module}|__main__" if runs_proxlab_module else module)


if "proxlab.sandbox.child" not in sys.orig_argv:
    install_filters()
    # As proxlab's own command does. jsonschema's optional parser of IRIs adds over a second to each nbgrader command.
    sys.modules["rfc3987_syntax"] = None
