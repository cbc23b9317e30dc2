"""Both directions, against the real Go library."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import nursery_sup as ns
from nursery_sup import SupervisorSpec, open_tree
from nursery_sup.plugin import protocol

HERE = Path(__file__).parent
LIBRARIES = Path("/usr/share/gocode")


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    needed = ("github.com/hashicorp/go-plugin", "google.golang.org/grpc")
    if not shutil.which("go") or not all((LIBRARIES / "src" / each).exists() for each in needed):
        pytest.skip("needs golang-go, golang-github-hashicorp-go-plugin-dev and golang-google-grpc-dev")
    program = tmp_path_factory.mktemp("go") / "peer"
    env = os.environ | {"GO111MODULE": "off", "CGO_ENABLED": "0", "GOPATH": str(LIBRARIES)}
    subprocess.run(["go", "build", "-o", program, HERE / "go/main.go"], env=env, check=True)
    return program


async def test_a_go_plugin_runs_under_a_tree_beside_a_python_one(make, peer, notes):
    async with open_tree(SupervisorSpec("app", [make("go", peer), make("py")])) as tree:
        greetings = await tree.dispatch("greet", "Ada")
        assert greetings == {"go": "hello Ada, from Go", "py": "hello Ada, from Python"}
        address = Path(next(line for line in tree.logs("go") if line.stream == "stdout").split("|")[3])
        os.kill(tree.status("go").pid, signal.SIGKILL)
        assert await tree.call("go", "greet", "Bo", idempotent=True) == "hello Bo, from Go"
        assert not address.exists()
    assert notes == ["activate"] * 3 + ["deactivate"] * 2
    assert tree.status("go").last_exit.code == 0


async def test_a_go_plugin_without_hooks_is_called_by_its_own_service(make, peer):
    async with open_tree(SupervisorSpec("app", [make("go", peer, env={"MODE": "bare"})])) as tree:
        assert protocol.unpack(await tree.call("go", "/test.Mirror/Echo", protocol.pack({"a": 1}))) == {
            "a": 1
        }
        with pytest.raises(ns.RemoteError, match="UNIMPLEMENTED"):
            await tree.call("go", "/test.Mirror/Other", b"")
        assert await tree.dispatch("greet") == {}
    assert tree.status("go").last_exit.code == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"env": {"MODE": "netrpc"}}, r"1\|1\|unix\|.*net/rpc"),
        ({"cookie_value": "other"}, "This binary is a plugin"),
        ({"protocol_versions": [4, 5]}, r"has version 1, which is not in \[4, 5\]"),
    ],
)
async def test_a_go_plugin_that_does_not_fit_is_refused(make, peer, options, words):
    with pytest.raises(ns.StartFailed, match=words):
        async with open_tree(SupervisorSpec("app", [make("go", peer, **options)])):
            pass


def test_a_go_host_starts_calls_and_stops_a_python_plugin(make, peer):
    result = subprocess.run([peer, sys.executable, HERE / "greeter.py"], capture_output=True, text=True)
    assert result.stdout.splitlines() == [
        "[activate greet ask prefix die deactivate]",
        "ahoy Go, from Python",
        "exit status 0",
    ], result.stderr
