"""Entry point that every pytest run loads. It does nothing unless the run targets a course's checks."""

from pathlib import Path

import pytest

from proxlab.garbage_collection import reduce_garbage_collection


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("proxlab")
    group.addoption("--submission", metavar="NOTEBOOK", help="the notebook to check (default: the one in source/)")
    group.addoption("--mistakes", action="store_true", help="also prove the lists of mistakes, as a build does")
    group.addoption("--unconfined", action="store_true", help="run the notebook's code without confinement")


def pytest_configure(config: pytest.Config) -> None:
    """Register `SingleNotebookPlugin` if `config` names a submission or a course's checks."""
    targets = [Path(config.invocation_params.dir, argument.split("::")[0]).resolve() for argument in config.args]
    if config.getoption("submission") or any("/autograder/checks/" in f"{target.as_posix()}/" for target in targets):
        reduce_garbage_collection()
        from proxlab.engine.single_notebook import SingleNotebookPlugin

        config.pluginmanager.register(SingleNotebookPlugin.from_targets(targets, config))
