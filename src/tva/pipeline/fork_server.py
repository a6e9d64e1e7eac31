"""`python -m tva.pipeline.fork_server STEP TICKET`: run a step in a fork of a process that has imported its libraries.

The imports take seconds, and a study has hundreds of jobs. A run's first job starts the server, which exits with the
run. It imports no step and no custom code, and each job still runs in its own process.
"""

import fcntl
import gc
import hashlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

SOCKET_DIRECTORY_VARIABLE = "TVA_FORK_SERVER"
"""The variable that names a private directory for sockets, whose file `alive` the run keeps locked. If it is unset,
the step runs in the calling process."""
TRANSFORMERS_MARKER = "transformers"
"""A file of this name in that directory says that the study uses transformers, whose import is the slowest."""
TRANSFORMERS_MODULES = (
    "transformers.image_processing_utils",
    "transformers.modeling_layers",
    "transformers.modeling_utils",
    "transformers.models.auto.configuration_auto",
)
REPORT_MODULES = ("jinja2", "pandas", "scipy.special", "seaborn")
REPORT_STEPS = {"figure", "page", "publish_detectors", "results", "score", "table", "verdict"}
DATA_STEPS = {"ask_endpoint", "download", "extract", "fetch_weights", "manifest"}
"""These import little, and start without the server."""
MAX_MESSAGE_BYTES = 1 << 17


def main() -> None:
    if not (directory := os.environ.get(SOCKET_DIRECTORY_VARIABLE)) or sys.argv[1] in DATA_STEPS:
        return _run_step(sys.argv[1:])
    model_modules = ("torch", *(TRANSFORMERS_MODULES if Path(directory, TRANSFORMERS_MARKER).exists() else ()))
    modules = ("tva.jobspec", *(REPORT_MODULES if sys.argv[1] in REPORT_STEPS else model_modules))
    # Libraries read their number of threads as they are imported.
    key = hashlib.sha256(f"{sys.executable} {modules} {os.environ.get('OMP_NUM_THREADS')}".encode()).hexdigest()[:8]
    with _connect_to_server(Path(directory, key), modules) as connection:
        socket.send_fds(connection, [json.dumps([sys.argv[1:], dict(os.environ)]).encode()], [1, 2])
        status = connection.recv(1)
    sys.exit(status[0] if status else "The job was killed, perhaps because it ran out of memory.")


def _connect_to_server(socket_path: Path, modules: tuple[str, ...]) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with socket_path.with_suffix(".lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        if connection.connect_ex(str(socket_path)):
            socket_path.unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(str(socket_path))
                listener.listen()
                if not os.fork():
                    connection.close()
                    _serve_jobs(listener, socket_path.parent, modules)
            connection.connect(str(socket_path))
    return connection


def _serve_jobs(listener: socket.socket, directory: Path, modules: tuple[str, ...]) -> NoReturn:
    gc.disable()
    for module in modules:
        import_module(module)
    gc.freeze()
    gc.enable()
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(1)
    while _is_run_alive(directory):
        with suppress(TimeoutError), listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                _run_job(connection)
    os._exit(0)


def _is_run_alive(directory: Path) -> bool:
    try:
        with (directory / "alive").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _run_job(connection: socket.socket) -> NoReturn:
    status = 1
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        message, streams, *_ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 2)
        arguments, environment = json.loads(message)
        os.environ.update(environment)
        for stream, number in zip(streams, (1, 2), strict=True):
            os.dup2(stream, number)
        # The fork exits when its client is killed.
        threading.Thread(target=lambda: connection.recv(1) or os._exit(1), daemon=True).start()
        _run_step(arguments)
        status = 0
    except SystemExit as stop:
        print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            connection.send(bytes([status]))
        os._exit(status)


def _run_step(arguments: list[str]) -> None:
    sys.argv = arguments
    runpy.run_module(f"tva.steps.{arguments[0]}", run_name="__main__")


if __name__ == "__main__":
    main()
