"""Who gets in, what they may do, and that none of them harms the tree."""

import contextlib
import logging
import os
import shutil
import socket
import stat
import subprocess
from pathlib import Path

import pytest
import trio
from control.channel import app, call, free_port, request
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect, unix_connect

from nursery_sup import ControlSpec, SpecError, StartFailed, control, open_tree
from nursery_sup.control import Client, Forbidden, Unauthorized, Unreachable
from nursery_sup.control.errors import Busy

HELLO = (
    "GET / HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\nX-API-Key: sesame\r\n\r\n"
)


@pytest.fixture
def port():
    return free_port()


def shake_hands(port, host="localhost"):
    raw = socket.create_connection(("127.0.0.1", port), 30)
    raw.sendall(HELLO.format(host=host).encode())
    return raw, raw.recv(4096)[9:12]


async def test_the_socket_is_private_and_is_removed_at_the_end(tmp_path):
    async with open_tree(app(), services=[ControlSpec(socket=tmp_path / "app.sock")]):
        assert stat.S_IMODE(os.stat(tmp_path / "app.sock").st_mode) == 0o600
    assert os.listdir(tmp_path) == []


def test_a_stale_socket_is_replaced_but_not_a_live_one_or_a_file(serve):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind("app.sock")
    serve()
    with pytest.raises(StartFailed, match="another program listens there"):
        serve()
    Path("notes").write_text("mine")
    with pytest.raises(StartFailed, match="not a socket"):
        serve(socket="notes")
    assert Path("notes").read_text() == "mine"
    with Client("app.sock") as client:
        assert client.status().state == "running"


def test_a_socket_may_have_a_very_long_path(serve, tmp_path):
    serve(socket=(path := tmp_path / ("d" * 200) / ("s" * 200)))
    with Client(path) as client:
        assert client.status().name == "app"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"port": 1},
        {"port": 1, "token": ""},
        {"port": 1, "token": "a\r\nb"},
        {"port": 1, "read_token": "a"},
    ],
)
def test_a_channel_without_a_place_or_a_proper_token_is_refused(options):
    with pytest.raises(SpecError):
        ControlSpec(**options)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": "Bearer sesame"}, 101),
        ({"X-API-Key": "sesame"}, 101),
        ({"X-API-Key": "sesame", "Origin": "https://ours.test"}, 101),
        ({}, 401),
        ({"Authorization": "Bearer sesam"}, 401),
        ({"Authorization": "Basic sesame"}, 401),
        ({"X-API-Key": "sesame", "Origin": "https://theirs.test"}, 403),
    ],
)
def test_tokens_and_origins(serve, port, caplog, headers, status):
    caplog.set_level(logging.DEBUG, "nursery_sup")
    caplog.set_level(logging.DEBUG, "trio-websocket")
    serve(port=port, token="sesame", allowed_origins=["https://ours.test"])
    try:
        with connect(f"ws://127.0.0.1:{port}", additional_headers=headers, proxy=None) as websocket:
            assert websocket.response.status_code == status
    except InvalidStatus as refusal:
        assert refusal.response.status_code == status
    assert "sesam" not in caplog.text + repr(ControlSpec(port=port, token="sesame"))


def test_only_known_names_and_addresses_are_hosts(serve, port):
    serve(port=port, token="sesame", allowed_hosts=["box.test"])
    for host, expected in {"box.test:1": b"101", "[::1]:1": b"101", "rebound.test": b"403"}.items():
        raw, status = shake_hands(port, host)
        raw.close()
        assert status == expected


def test_a_read_token_only_reads(serve, port):
    serve(port=port, token="sesame", read_token="peek")
    with Client(f"ws://127.0.0.1:{port}", token="peek") as client:
        assert client.status("task").state == "running"
        assert {method["x-access"] for method in client.call("rpc.discover")["methods"]} == {"read"}
        with pytest.raises(Forbidden, match="may only read"):
            client.stop("task")
    with pytest.raises(Unauthorized):
        Client(f"ws://127.0.0.1:{port}", token="wrong")


def test_adding_a_child_needs_permission(serve):
    spec = {"name": "new", "command": ["sleep", "100"]}
    serve()
    with Client("app.sock") as client, pytest.raises(Forbidden, match="allow_add"):
        client.call("add", spec=spec)
    tree = serve(socket="open.sock", allow_add=True)
    with Client("open.sock") as client:
        assert client.call("add", spec=spec)["pid"] == tree.status("new").pid
        assert client.call("apply", spec={"children": []}, dry_run=True)["removed"] == [
            "task",
            "echo",
            "copies",
        ]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_is_verified(serve, port):
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem",
        shell=True,
        check=True,
        capture_output=True,
    )
    serve(port=port, token="sesame", tls_cert="cert.pem", tls_key="key.pem")
    with pytest.raises(Unreachable, match="CERTIFICATE"):
        Client(f"wss://127.0.0.1:{port}", token="sesame")
    with pytest.raises(Unreachable):
        Client(f"ws://127.0.0.1:{port}", token="sesame")
    with Client(f"wss://127.0.0.1:{port}", token="sesame", ca_file="cert.pem") as client:
        assert client.status().state == "running"

    async def ask(**options):
        async with control.connect(f"wss://127.0.0.1:{port}", token="sesame", **options) as client:
            return await client.status()

    assert trio.run(lambda: ask(ca_file="cert.pem")).state == "running"
    with pytest.raises(Unreachable, match="CERTIFICATE"):
        trio.run(ask)


def test_garbage_deaf_clients_and_a_crowd_leave_restarts_and_other_clients_alone(serve, port):
    tree = serve(port=port, token="sesame")
    url = f"ws://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:
        for garbage in (
            b"\xff" * 999,
            b"GET / HTTP/1.1\r\n",
            HELLO.format(host="é").encode(),
            b"x" * 200_000,
        ):
            with contextlib.suppress(ConnectionError):
                stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(garbage)
        stack.enter_context(shake_hands(port)[0]).sendall(b"\xff" * 64)
        deaf = stack.enter_context(shake_hands(port)[0])
        text = request("rpc.discover").encode()
        deaf.settimeout(0.5)
        with pytest.raises(TimeoutError):  # The server stops reading from a client that does not read.
            while True:
                deaf.sendall((bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text) * 1000)
        crowd = [stack.enter_context(Client(url, token="sesame", timeout=30)) for _ in range(200)]
        streams = [client.subscribe("open_events", path="echo") for client in crowd]
        tree.signal("echo", "KILL")
        assert {
            next(event for event in stream if event["type"] == "ready")["path"] for stream in streams
        } == {"echo"}
        assert crowd[0].status("echo").restarts == 1
        crowd[0].call("shutdown")


def test_a_full_server_drops_who_has_not_been_admitted_and_then_says_that_it_is_full(serve):
    serve(max_connections=2)
    with socket.socket(socket.AF_UNIX) as silent, unix_connect("app.sock") as first:
        silent.connect("app.sock")
        with Client("app.sock"):
            assert silent.recv(1) == b""
            with pytest.raises(Busy):
                Client("app.sock")
        assert call(first, "status")["result"]["state"] == "running"
