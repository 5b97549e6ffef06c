"""Entry point of a fork server that is a new interpreter."""

import os
import sys
from multiprocessing.connection import Connection

from proxlab.garbage_collection import reduce_garbage_collection
from proxlab.sandbox.child.fork_server import serve_forks
from proxlab.sandbox.child.shell import NotebookShell
from proxlab.sandbox.messages import INTERNAL_ERROR, SandboxConfig, receive_message


def main() -> None:
    """Receive a `SandboxConfig` on the file descriptor in `sys.argv[1]`, run its lesson and serve forks."""
    reduce_garbage_collection()
    worker = Connection(int(sys.argv[1]))
    setup = receive_message(worker, SandboxConfig)
    serve_forks(worker, NotebookShell.start(setup), setup)


if __name__ == "__main__":
    try:
        main()
    finally:
        os._exit(INTERNAL_ERROR)
