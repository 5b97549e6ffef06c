"""Every patch of nbgrader. docs/architecture.md lists them. None changes a course without proxlab's settings.

The modules that nbgrader_config.py names call `install_patches` on import. Formgrader imports the exchange's classes
before it renders a page with editable scores or dates. Its running handler is then still the stock one, so pages are
patched through attributes that the handler looks up afterwards: `render` and `exporter`.
"""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from nbgrader.converters.base import BaseConverter
from traitlets.config import Config


@cache
def install_patches() -> None:
    """Patch nbgrader's converters, and formgrader if this process is a Jupyter server."""
    stock_init_notebooks = BaseConverter.init_notebooks

    def init_notebooks(converter: BaseConverter) -> None:
        """Skip nbgrader's search, which rejects a notebook in a subdirectory before any plugin runs."""
        if not getattr(converter.exporter_class, "finds_notebooks", False):
            stock_init_notebooks(converter)

    BaseConverter.init_notebooks = init_notebooks
    server_module = sys.modules.get("jupyter_server.serverapp")  # importing it would slow every command
    if server_module and server_module.ServerApp.initialized():
        _patch_formgrader()


def _patch_formgrader() -> None:
    from nbgrader.apps import api
    from nbgrader.server_extensions.formgrader import apihandlers, base, handlers

    from proxlab.platforms import formgrader

    api.capture_log = _wrap_attribute(api.capture_log, formgrader.capture_log)
    base.BaseHandler.on_finish = _wrap_attribute(base.BaseHandler.on_finish, formgrader.expire_cached_rows)
    handlers.ManageAssignmentsHandler.render = _wrap_attribute(base.BaseHandler.render, formgrader.render_page)
    get_exporter = _wrap_attribute(base.BaseHandler.exporter.fget, formgrader.PageExporter)
    handlers.SubmissionHandler.exporter = property(get_exporter)
    for handler, save in [
        (apihandlers.GradeHandler, formgrader.save_grade),
        (apihandlers.CommentHandler, formgrader.save_comment),
        (apihandlers.AssignmentHandler, formgrader.save_assignment),
    ]:
        # formgrader.js sends PATCH, which a restarted server rejects until it has loaded these patches.
        handler.put = handler.patch = _wrap_attribute(handler.put, formgrader.create_write_method(save))


def _wrap_attribute(stock: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls `replacement(owner, stock, ...)` in a proxlab course, and else `stock(owner, ...)`.

    `owner` is a handler or an application. One server can switch between courses, so each call checks the config.
    """

    @wraps(stock)
    def dispatch(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _is_proxlab_course((owner.coursedir.parent or owner).config):
            return replacement(owner, stock, *args, **kwargs)
        return stock(owner, *args, **kwargs)

    return dispatch


def _is_proxlab_course(config: Config) -> bool:
    return "Autograde" in config and "proxlab.platforms." in str(config.Autograde.get("exporter_class"))
