"""Run ffmpeg or ffprobe as a child process, with a timeout."""

import io
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tva.errors import TvaError

TIMEOUT_SECONDS = 60.0
"""This applies to each read or write rather than to the whole process, so it suits a video of any length."""

LOG_OPTIONS = ("-loglevel", "level+warning")

# ffmpeg reports these and may still exit with 0, having read only a part of the video.
TRUNCATION_PATTERN = re.compile(r"partial file|ended prematurely|Packet corrupt")
ERROR_PATTERN = re.compile(r"\[(?:error|fatal)\] (.+)")


def format_file_url(path: Path) -> str:
    """Prevent ffmpeg from parsing a colon as a protocol, or a leading dash as an option."""
    return f"file:{path}"


def require_file(path: Path) -> None:
    if not path.is_file():
        raise TvaError(f"{path}: no such file")
    if path.stat().st_size == 0:
        raise TvaError(f"{path}: the file is empty")


@contextmanager
def open_process(command: Sequence[str], path: Path, pass_fds: Sequence[int] = ()) -> Iterator[io.BufferedRWPair]:
    """Yield the child's stdin and stdout as one stream. Any failure raises a TvaError that names `path`."""
    # Unlike a pipe, a socket pair has a timeout.
    parent_socket, child_socket = socket.socketpair()
    parent_socket.settimeout(TIMEOUT_SECONDS)
    with parent_socket, tempfile.TemporaryFile("w+", errors="replace") as log:
        with child_socket:
            child_fd = child_socket.fileno()
            child = subprocess.Popen(command, stdin=child_fd, stdout=child_fd, stderr=log, pass_fds=pass_fds)
        try:
            # A child that closes the connection has failed, and its log has the cause.
            with suppress(ConnectionError), parent_socket.makefile("rwb") as stream:
                yield stream
                stream.flush()
                parent_socket.shutdown(socket.SHUT_WR)
            child.wait(TIMEOUT_SECONDS)
        except TimeoutError, subprocess.TimeoutExpired:
            raise TvaError(f"{path}: {command[0]} made no progress for {TIMEOUT_SECONDS:g} s") from None
        finally:
            child.kill()
            child.wait()
        log.seek(0)
        _check_result(log.read(), child.returncode, command[0], path)


def _check_result(log: str, exit_status: int, program: str, path: Path) -> None:
    if TRUNCATION_PATTERN.search(log):
        raise TvaError(f"{path}: the video is truncated or damaged")
    if exit_status:
        reasons = "; ".join(ERROR_PATTERN.findall(log)[:2]) or f"exit status {exit_status}"
        raise TvaError(f"{path}: {program} failed: {reasons}")
