"""A real tree with a control channel, for tests that talk to it from outside."""

import json
import socket
import sys

import trio

from nursery_sup import ProcessSpec, SupervisorSpec, TaskSpec

ECHO = [sys.executable, "-uc", "while True: print('got', input('> '))"]


def app():
    return SupervisorSpec(
        "app",
        [
            TaskSpec("task", trio.sleep_forever),
            ProcessSpec("echo", ECHO, env={"PASSWORD": "hunter2"}),
            TaskSpec("copies", trio.sleep_forever, replicas=1),
        ],
        restart_limit=None,
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def request(method, number=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})


def call(websocket, method, **params):
    websocket.send(request(method, **params))
    return json.loads(websocket.recv(30))
