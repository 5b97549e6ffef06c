"""A deprecation warning that is attributed to our own modules is an error in every process of the test suite."""

import subprocess
import sys
import warnings

import pytest
from matplotlib import MatplotlibDeprecationWarning
from numpy.exceptions import VisibleDeprecationWarning
from pandas.errors import Pandas4Warning

from tests.tools import ENVIRONMENT, run_program, run_proxlab

CATEGORIES = [
    DeprecationWarning,
    PendingDeprecationWarning,
    FutureWarning,
    VisibleDeprecationWarning,
    MatplotlibDeprecationWarning,
    Pandas4Warning,
]


def make_warning_code(module, category=DeprecationWarning):
    """Return code that emits a warning of `category`, attributed to `module`."""
    return (
        f"import warnings\nfrom {category.__module__} import {category.__name__} as category\n"
        f"warnings.warn_explicit('obsolete call', category, 'example.py', 1, module={module!r})\n"
    )


@pytest.mark.parametrize("category", CATEGORIES)
@pytest.mark.parametrize("module", ["proxlab", "proxlab.engine.spec", "checks.admm", "tests.tools"])
def test_own_deprecation_raises_in_pytest(module, category):
    with pytest.raises(category):
        exec(make_warning_code(module, category), {})


def test_third_party_deprecation_does_not_raise():
    with warnings.catch_warnings(record=True):
        exec(make_warning_code("checksum"), {})
    subprocess.run([sys.executable, "-c", make_warning_code("checksum")], env=ENVIRONMENT, check=True)


@pytest.mark.parametrize("category", [DeprecationWarning, VisibleDeprecationWarning])
def test_own_deprecation_fails_a_command_subprocess(toy, category):
    with (toy / "nbgrader_config.py").open("a") as config:
        config.write(make_warning_code("proxlab.cli", category))
    assert "obsolete call" in run_program(toy, "proxlab", "build", ok=False).output


@pytest.mark.slow
def test_deprecation_in_a_check_fails_the_worker_only_with_the_filters(toy):
    with (toy / "autograder/checks/toy/test_shrink.py").open("a") as check_file:
        check_file.write("\nimport warnings\nwarnings.warn('obsolete call', DeprecationWarning)\n")
    assert "obsolete call" in run_proxlab(toy, "build", ok=False)
    run_program(toy, "proxlab", "build", env={"PROXLAB_WARNING_FILTERS": ""})
