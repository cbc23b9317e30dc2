"""Time a killed process's restart while clients crowd or misuse the control channel, against a quiet one.

    python benchmarks/status_under_load.py

The tree has 200 children. Each figure is over 30 kills, from the signal to the new run's first line.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from nursery_sup.control import Client, ControlError

KILLS = 30
TOKEN = "benchmark"
HELLO = (
    "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    f"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\nX-API-Key: {TOKEN}\r\n\r\n"
).encode()


def admitted(port: int) -> socket.socket:
    raw = socket.create_connection(("127.0.0.1", port))
    raw.sendall(HELLO)
    raw.recv(4096)
    return raw


def quiet(port: int) -> None:
    time.sleep(999)


def malformed_frames(port: int) -> None:
    with admitted(port) as raw:
        raw.sendall(b"\xff" * 1000)


def wrong_tokens(port: int) -> None:
    Client(f"ws://127.0.0.1:{port}", token="wrong")


def never_reads(port: int) -> None:
    text = b'{"jsonrpc": "2.0", "id": 1, "method": "status"}'
    with admitted(port) as raw:
        while True:
            raw.sendall(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text)


def status_each_second(port: int) -> None:
    with Client(f"ws://127.0.0.1:{port}", token=TOKEN) as client:
        while True:
            client.call("status", path="victim")
            time.sleep(1)


def whole_status_without_pause(port: int) -> None:
    with Client(f"ws://127.0.0.1:{port}", token=TOKEN) as client:
        while True:
            client.call("status")


LOADS = {quiet: 1, malformed_frames: 1, wrong_tokens: 1, never_reads: 1}
LOADS |= {status_each_second: 200, whole_status_without_pause: 200}


def keep_up(load: Callable[[int], None], port: int) -> None:
    def repeat() -> None:
        while True:
            with contextlib.suppress(OSError, ControlError):
                load(port)

    os.nice(10)  # The question is how the server shares its time, not how the kernel shares the cores.
    for _ in range(LOADS[load]):
        threading.Thread(target=repeat).start()


def measure(port: int) -> None:
    os.mkfifo("born")
    children = {f"c{number}": {"command": "sleep 999"} for number in range(199)}
    children["victim"] = {"command": "echo $$ > born; exec sleep 999", "backoff": "immediate"}
    Path("nursery.json").write_text(
        json.dumps({"control": {"port": port, "token": TOKEN}, "children": children})
    )
    with open("born", "r+b", buffering=0) as born:
        calm = None
        daemon = subprocess.Popen([sys.executable, "-m", "nursery_sup", "run"], stdout=subprocess.DEVNULL)
        try:
            pid = int(born.readline())
            for load, count in LOADS.items():
                (clients := multiprocessing.Process(target=keep_up, args=(load, port), daemon=True)).start()
                time.sleep(2)
                delays = []
                for _ in range(KILLS):
                    began = time.perf_counter()
                    os.kill(pid, signal.SIGKILL)
                    pid = int(born.readline())
                    delays.append((time.perf_counter() - began) * 1000)
                    time.sleep(0.05)
                clients.kill()
                median = statistics.median(delays)
                calm = calm or median
                label = f"{count} x {load.__name__.replace('_', ' ')}"
                print(f"{label:<34} median {median:5.1f} ms ({median / calm:.1f}x), worst {max(delays):.1f}")
        finally:
            daemon.terminate()
            daemon.wait()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["NURSERY_SUP_HOME"] = folder
        measure(free_port)
