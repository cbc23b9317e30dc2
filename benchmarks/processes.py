"""What supervising a process costs, as ratios to the barest way of doing the same, in one run.

    python benchmarks/processes.py [restart] [fleet] [log] [sigkill]

The supervisor is `main()` in a process of its own, with containment and log files on. The child is a tiny
C program that reports when it starts, so that no interpreter's start hides the difference. Linux only.
"""

import json
import os
import resource
import select
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

CHILD = r"""
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static void report_and_rest(const char *path, long megabytes) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    long long report[2] = {getpid(), clock.tv_sec * 1000000000LL + clock.tv_nsec};
    struct sockaddr_un address = {AF_UNIX};
    strcpy(address.sun_path, path);
    sendto(socket(AF_UNIX, SOCK_DGRAM, 0), report, sizeof report, 0, (void *)&address, sizeof address);
    static char lines[8000];
    for (int at = 0; megabytes && at < 8000; at++) lines[at] = at % 80 == 79 ? '\n' : '.';
    for (long left = megabytes * 125; left > 0 && write(1, lines, 8000) > 0; left--);
    for (;;) pause();
}

int main(int count, char **words) {
    for (int strays = atoi(words[3]); strays > 0; strays--)
        if (fork() == 0) {
            setsid();
            if (fork()) _exit(0);
            report_and_rest(words[1], 0);
        }
    report_and_rest(words[1], atol(words[2]));
}
"""

BARE = """
import os, signal, subprocess, sys
count, command = int(sys.argv[1]), sys.argv[3:]
if int(command[2]):
    subprocess.run(["sh", "-c", '"$@" | cat > 0.log', "sh", *command])
children = {}
def stop(*_):
    for pid in children:
        os.kill(pid, signal.SIGTERM)
    os._exit(0)
signal.signal(signal.SIGTERM, stop)
while True:
    while len(children) < count:
        child = subprocess.Popen(command)
        children[child.pid] = child
    del children[os.wait()[0]]
"""

OURS = """
import json, sys
from nursery_sup import ProcessSpec, SupervisorSpec, main
count, options, command = int(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3:]
children = [ProcessSpec(f"c{i}", command, log=f"{i}.log", **options) for i in range(count)]
main(SupervisorSpec("app", children, order="parallel", restart_limit=None), log_level="INFO")
"""
QUIET = OURS.replace("INFO", "CRITICAL")


class Fleet:
    """A supervisor, bare or ours, whose children have all started."""

    def __init__(self, process, reports, folder, began, count):
        self.process, self.folder, self.began = process, folder, began
        self._reports = reports
        self.started = dict(self.next_start() for _ in range(count))
        self.pids = list(self.started)

    def next_start(self):
        pid, nanoseconds = memoryview(self._reports.recv(16)).cast("q")
        return pid, nanoseconds / 1e9

    def restart_one(self):
        began = time.monotonic()
        os.kill(self.pids.pop(0), signal.SIGKILL)
        pid, moment = self.next_start()
        self.pids.append(pid)
        return moment - began

    def own_processes(self):
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *(each for each in supervisor.children() if each.name() != "child")]

    def end(self, number):
        """The seconds from this signal to the supervisor until the last child has gone."""
        with ExitStack() as stack:
            pidfds = [stack.enter_context(open(os.pidfd_open(pid), "rb")) for pid in self.pids]
            began = time.monotonic()
            self.process.send_signal(number)
            for pidfd in pidfds:
                poll = select.poll()
                poll.register(pidfd)
                if not poll.poll(30_000):
                    raise TimeoutError("a child outlived its supervisor")
            return time.monotonic() - began


@contextmanager
def fleet(child, script, count, *, megabytes=0, strays=0, **options):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as reports:
        reports.bind(f"{folder}/reports")
        reports.settimeout(60)
        arguments = [count, json.dumps(options), child, f"{folder}/reports", megabytes, strays]
        began = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-c", script, *map(str, arguments)],
            cwd=folder,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield Fleet(process, reports, Path(folder), began, count * (1 + strays))
        finally:
            os.killpg(process.pid, signal.SIGKILL if script is BARE else signal.SIGTERM)
            process.wait()


def show(work, ours, bare, unit):
    print(f"{work:<58}{ours:9.2f}{bare:9.2f} {unit:<5}{ours / bare:7.2f}")


def restart(child):
    forked = {"limits": {"rlimits": {"core": 0}}}
    for remark, script, count, options in (
        ("", QUIET, 1, {}),
        ("", QUIET, 200, {}),
        ("", QUIET, 1000, {}),
        (", events logged", OURS, 200, {}),
        (", with rlimits", QUIET, 200, forked),
    ):
        with fleet(child, script, count, **options) as ours, fleet(child, BARE, count) as bare:
            times = {ours: [], bare: []}
            for _ in range(150):
                for each, taken in times.items():
                    time.sleep(0.02)
                    taken.append(each.restart_one() * 1000)
        work = f"kill to replacement, median, {count} children{remark}"
        show(work, statistics.median(times[ours]), statistics.median(times[bare]), "ms")


def whole_fleet(child):
    for count in (200, 1000):
        figures = []
        for script in (OURS, BARE):
            with fleet(child, script, count) as running:
                start = max(running.started.values()) - running.began
                time.sleep(1)
                own = running.own_processes()
                threads = [psutil.Process(thread.id) for each in own for thread in each.threads()]
                before = sum(sum(thread.num_ctx_switches()) for thread in threads)
                time.sleep(3)
                woken = sum(sum(thread.num_ctx_switches()) for thread in threads) - before
                memory = sum(each.memory_full_info().pss for each in own) / 1e6
                figures.append((start, running.end(signal.SIGTERM), memory, woken))
        ours, bare = figures
        show(f"start {count}, Python's own start included", ours[0], bare[0], "s")
        show(f"stop {count}", ours[1] * 1000, bare[1] * 1000, "ms")
        show(f"memory (PSS) of supervisor and spawner, {count} children", ours[2], bare[2], "MB")
        print(f"{f'wake-ups in 3 idle seconds, {count} children':<58}{ours[3]:9}{bare[3]:9}")


def log(child, megabytes=300):
    speeds = {OURS: [], BARE: []}
    for _ in range(7):
        for script, measured in speeds.items():
            with fleet(child, script, 1, megabytes=megabytes) as running:
                file = running.folder / "0.log"
                while not file.exists() or file.stat().st_size < megabytes * 1e6:
                    time.sleep(0.005)
                measured.append(megabytes / (time.monotonic() - max(running.started.values())))
    show("output to a file, median, against cat", *map(statistics.median, speeds.values()), "MB/s")


def sigkill(child):
    with fleet(child, OURS, 50, strays=4) as running:
        seconds = running.end(signal.SIGKILL)
    print(f"{'SIGKILL of the supervisor until 50 families of 5 are gone':<58}{seconds * 1000:9.2f}{'':9} ms")


def main():
    benchmarks = {"restart": restart, "fleet": whole_fleet, "log": log, "sigkill": sigkill}
    if unknown := set(sys.argv[1:]) - benchmarks.keys():
        sys.exit(f"unknown benchmark {unknown.pop()!r}: choose from {', '.join(benchmarks)}")
    if sys.platform != "linux" or not shutil.which("cc"):
        sys.exit("this benchmark needs Linux and a C compiler")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder:
        child = f"{folder}/child"
        subprocess.run(["cc", "-O2", "-x", "c", "-o", child, "-"], input=CHILD, text=True, check=True)
        print(f"{'':<58}{'ours':>9}{'bare':>9}{'ratio':>13}")
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name](child)


if __name__ == "__main__":
    main()
