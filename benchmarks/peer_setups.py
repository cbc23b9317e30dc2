"""How each supervisor is installed and configured for peers.py: for prompt restarts, with output in files."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from processes import BARE

HOME = Path(os.environ.get("PEERS_HOME") or Path(__file__).with_name(".peers"))


class Commands(NamedTuple):
    """Without `stop`, it is sent SIGTERM."""

    start: list[str]
    status: list[str] | None = None
    stop: list[str] | None = None
    env: dict[str, str] = {}  # noqa: RUF012


def bare(folder: Path, names: list[str], command: list[str]) -> Commands:
    """Not a supervisor: a loop of `Popen` and `os.wait`, with `cat` for output."""
    return Commands(
        [sys.executable, "-c", BARE.replace("> 0.log", "> logs/0.log"), str(len(names)), "", *command]
    )


def ours(
    folder: Path, names: list[str], command: list[str], *, flood: bool = False, **top: object
) -> Commands:
    log = {"max_size": "1GB"}
    children = {name: {"command": command, "log": log | {"file": f"logs/{name}"}} for name in names}
    if flood:
        children["flood"] = {
            "command": ["yes", "." * 79],
            "log": {"file": "flood", "max_size": "100MB", "keep": 1},
        }
    (folder / "nursery.json").write_text(
        json.dumps({"child_backoff": "immediate", "children": children} | top)
    )
    program = str(Path(sys.executable).with_name("nursery-sup"))
    return Commands([program, "run"], [program, "status"], env={"NURSERY_SUP_HOME": f"{folder}/state"})


def _ini(sections: dict[str, dict[str, object]]) -> str:
    return "".join(
        f"[{title}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())
        for title, keys in sections.items()
    )


def supervisord(folder: Path, names: list[str], command: list[str]) -> Commands:
    program = {"command": shlex.join(command), "autorestart": True, "startsecs": 0, "redirect_stderr": True}
    sections: dict[str, dict[str, object]] = {
        "supervisord": {"nodaemon": True, "minfds": 8192},
        "unix_http_server": {"file": folder / "socket"},
        "supervisorctl": {"serverurl": f"unix://{folder}/socket"},
        "rpcinterface:supervisor": {
            "supervisor.rpcinterface_factory": "supervisor.rpcinterface:make_main_rpcinterface"
        },
    }
    for name in names:
        log = {"stdout_logfile": folder / "logs" / name, "stdout_logfile_maxbytes": "1GB"}
        sections[f"program:{name}"] = program | log
    (folder / "supervisord.conf").write_text(_ini(sections))
    return Commands(
        ["supervisord", "-c", "supervisord.conf"], ["supervisorctl", "-c", "supervisord.conf", "status"]
    )


def circus(folder: Path, names: list[str], command: list[str]) -> Commands:
    endpoint = f"ipc://{folder}/socket"
    own = {
        "check_delay": 1,
        "endpoint": endpoint,
        "pubsub_endpoint": f"{endpoint}2",
        "multicast_endpoint": "",
    }
    sections: dict[str, dict[str, object]] = {"circus": own}
    for name in names:
        log = {"stdout_stream.class": "FileStream", "stdout_stream.filename": folder / "logs" / name}
        sections[f"watcher:{name}"] = {"cmd": shlex.join(command), "warmup_delay": 0} | log
    (folder / "circus.ini").write_text(_ini(sections))
    return Commands(["circusd", "circus.ini"], ["circusctl", "--endpoint", endpoint, "status"])


def pm2(folder: Path, names: list[str], command: list[str]) -> Commands:
    app = {
        "script": command[0],
        "args": command[1:],
        "interpreter": "none",
        "min_uptime": 100,
        "vizion": False,
    }
    apps = [app | {"name": name, "out_file": f"{folder}/logs/{name}"} for name in names]
    (folder / "apps.json").write_text(json.dumps({"apps": apps}))
    for part in ("logs", "pids", "modules"):
        (folder / "pm2" / part).mkdir(parents=True)
    (folder / "pm2/touch").touch()  # With the variables below, this keeps it from looking for updates.
    env = {"PM2_HOME": f"{folder}/pm2", "PM2_DISABLE_VERSION_CHECK": "1", "PM2_DISCRETE_MODE": "1"}
    return Commands(["pm2", "start", "apps.json"], ["pm2", "list"], ["pm2", "kill"], env)


def s6(folder: Path, names: list[str], command: list[str]) -> Commands:
    """It gets a logger, which is two more processes a child, only where output is measured."""
    # It restarts at once only a child that has said that it is ready.
    scripts = dict.fromkeys(names, f"echo >&3; exec {shlex.join(command)} 3>&-")
    if int(command[2]):
        scripts |= {f"{name}/log": f"exec s6-log -b s268435455 {folder}/logs/{name}" for name in names}
    for name, line in scripts.items():
        (run := folder / "services" / name / "run").parent.mkdir(parents=True)
        run.write_text(f"#!/bin/sh\n{line}\n")
        run.chmod(0o755)
        if name in names:
            run.with_name("notification-fd").write_text("3\n")
    return Commands(["s6-svscan", "-c", "4000", "services"])


SETUPS = {
    "bare": bare,
    "nursery-sup": ours,
    "supervisord": supervisord,
    "circus": circus,
    "pm2": pm2,
    "s6": s6,
}

_VENV = [sys.executable, "-m", "venv", str(HOME)]
_PIP = [str(HOME / "bin/pip"), "install", "--quiet"]
#: The program of each peer, and the commands that install it.
_SOURCES = {
    "supervisord": ("supervisord", [_VENV, [*_PIP, "supervisor"]]),
    "circus": ("circusd", [_VENV, [*_PIP, "circus"]]),
    "pm2": ("pm2", [["npm", "install", "--silent", "--global", "--prefix", str(HOME), "pm2"]]),
    "s6": ("s6-svscan", []),
}


def install(peers: list[str], *, download: bool) -> dict[str, str]:
    """Put the peers on PATH. Return the reason for each that could not be."""
    os.environ["PATH"] = f"{HOME}/bin{os.pathsep}{os.environ['PATH']}"
    skipped = {}
    for peer in _SOURCES.keys() & peers:
        program, steps = _SOURCES[peer]
        reason = f"{program} is not on PATH"
        try:
            for step in steps if download and not shutil.which(program) else ():
                subprocess.run(step, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            reason = f"it could not be installed: {error}"
        if not shutil.which(program):
            skipped[peer] = reason
    return skipped
