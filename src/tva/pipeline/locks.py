"""Locks that a run holds until it exits. The operating system releases them when it is killed."""

import atexit
import fcntl
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tva.pipeline.fork_server import SOCKET_DIRECTORY_VARIABLE, TRANSFORMERS_MARKER

_exit_stack = ExitStack()
atexit.register(_exit_stack.close)


def clear_stale_locks() -> None:
    """Snakemake's locks outlive a killed run. They are stale if no other run is alive in this directory."""
    Path(".snakemake").mkdir(exist_ok=True)
    lock_file = _exit_stack.enter_context(Path(".snakemake/runs.lock").open("a+"))  # noqa: SIM115
    # Some cluster file systems do not support flock.
    with suppress(OSError):
        with suppress(BlockingIOError):
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in Path(".snakemake/locks").glob("*.lock"):
                path.unlink()
        fcntl.flock(lock_file, fcntl.LOCK_SH)


def enable_fork_server(*, preload_transformers: bool) -> None:
    # A socket's path is limited to about 100 bytes, which TMPDIR may exceed.
    directory = _exit_stack.enter_context(TemporaryDirectory(prefix="tva-", dir="/tmp"))
    os.environ[SOCKET_DIRECTORY_VARIABLE] = directory
    if preload_transformers:
        Path(directory, TRANSFORMERS_MARKER).touch()
    fcntl.flock(_exit_stack.enter_context(Path(directory, "alive").open("w")), fcntl.LOCK_EX)  # noqa: SIM115
