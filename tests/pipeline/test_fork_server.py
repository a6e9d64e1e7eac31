"""Jobs that share their imports behave as jobs that do not."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tickets import write_ticket

from tva.pipeline import fork_server

MODULE = """
import os, sys, time
def build(size):
    print(os.getpid(), os.getppid(), os.environ["WORD"], "transformers" in sys.modules, flush=True)
    {}
"""


def wait_for_exit(process):
    deadline = time.monotonic() + 30
    while (stat := Path(f"/proc/{process}/stat")).exists() and " Z " not in stat.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_each_job_has_its_own_output_code_status_and_end(tmp_path):
    write_ticket(tmp_path / "t.json", {"encoder": {"model": "custom:build"}})

    def start_job(word, line):
        (tmp_path / "custom.py").write_text(MODULE.format(line))
        environment = os.environ | {
            fork_server.SOCKET_DIRECTORY_VARIABLE: directory,
            "WORD": word,
            "PYTHONPATH": str(Path(__file__).parents[1] / "support"),
        }
        command = [sys.executable, "-m", "tva.pipeline.fork_server", "identify", "t.json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        job = subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **pipes)
        worker, server, *rest = job.stdout.readline().split()
        assert rest == [word, "True"]
        servers.add(server)
        return job, int(worker)

    servers = set()
    with TemporaryDirectory(dir="/tmp") as directory, Path(directory, "alive").open("w") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        Path(directory, fork_server.TRANSFORMERS_MARKER).touch()
        assert start_job("a", "import toy_encoder; return toy_encoder.Toy(size)")[0].wait() == 0
        job, _ = start_job("b", "1 / 0")
        assert "ZeroDivisionError" in job.communicate()[1]
        assert job.returncode == 1

        job, worker = start_job("c", "time.sleep(100)")
        os.kill(worker, signal.SIGKILL)
        assert "was killed" in job.communicate()[1]
        job, worker = start_job("d", "time.sleep(100)")
        job.kill()
        job.communicate()
        wait_for_exit(worker)
        (server,) = servers
        alive.close()
        wait_for_exit(server)
