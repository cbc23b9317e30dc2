"""Time `nursery-sup status` against `supervisorctl status`, each with the same children, in one run.

    python benchmarks/status_latency.py [CHILDREN]

supervisord must be on PATH (pip install supervisor). The two commands take turns, piped.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROUNDS = 21
OURS = str(Path(sys.executable).with_name("nursery-sup"))
SUPERVISORD = """\
[supervisord]
nodaemon=true
minfds=4096
childlogdir=%(here)s
[unix_http_server]
file=%(here)s/s.sock
[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
[supervisorctl]
serverurl=unix://%(here)s/s.sock
"""


def timed(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def megabytes(server: subprocess.Popen[bytes]) -> float:
    """The proportional memory of a supervisor and its own processes, without the children."""
    top = psutil.Process(server.pid)
    own = [top, *(each for each in top.children(recursive=True) if each.name() != "sleep")]
    return sum(each.memory_full_info().pss for each in own) / 1e6


def compare(count: int) -> None:
    names = [f"c{number}" for number in range(count)]
    Path("nursery.json").write_text(
        json.dumps({"children": {name: {"command": "sleep 999"} for name in names}})
    )
    Path("s.conf").write_text(
        SUPERVISORD + "".join(f"[program:{name}]\ncommand=sleep 999\n" for name in names)
    )
    starts = {"nursery-sup": [OURS, "run"], "supervisord": ["supervisord", "-c", "s.conf"]}
    asks = {
        "nursery-sup": [OURS, "status", "--check"],
        "supervisord": ["supervisorctl", "-c", "s.conf", "status"],
    }
    servers = {name: subprocess.Popen(command, stdout=subprocess.DEVNULL) for name, command in starts.items()}
    try:
        for name, command in asks.items():
            while subprocess.run(command, capture_output=True).returncode:
                if servers[name].poll() is not None:
                    sys.exit(f"{name} has ended")
                time.sleep(0.2)
        rounds = [[timed(command) for command in asks.values()] for _ in range(ROUNDS)]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        memory = [megabytes(server) for server in servers.values()]
    finally:
        for server in servers.values():
            server.terminate()
            server.wait()
    for name, median, used in zip(servers, medians, memory, strict=True):
        print(f"{name:<12} status {median * 1000:4.0f} ms   daemon {used:.1f} MB")
    print(f"{'ratio':<12} status {medians[0] / medians[1]:4.2f}      daemon {memory[0] / memory[1]:.2f}")


if __name__ == "__main__":
    if not shutil.which("supervisord"):
        sys.exit("supervisord is not on PATH: pip install supervisor")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["NURSERY_SUP_HOME"] = folder
        # pip compiles what it installs, but not a checkout, which would otherwise be compiled at every call.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        compare(int(sys.argv[1]) if sys.argv[1:] else 200)
