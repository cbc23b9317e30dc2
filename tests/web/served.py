"""A real tree with a web server, on a thread of its own, for tests that talk to it from outside."""

import contextlib
import json
import sys

import attrs
import httpx
import trio
from control.channel import free_port

from nursery_sup import (
    ChildSpec,
    ProcessSpec,
    RestartLimit,
    Schedule,
    SupervisorSpec,
    TaskSpec,
    WebSpec,
    open_tree_in_thread,
)

TOKEN, READ_TOKEN = "full-token", "read-token"
ECHO = [sys.executable, "-uc", "print('hello')\nwhile True: print(input())"]


@attrs.frozen
class Reporter(ChildSpec):
    """A kind of child that has figures of its own."""

    kind = "reporter"
    figures: dict

    async def run(self, context):
        context.describe(metrics=self.figures)
        context.ready()
        await context.wait_stop_requested()


async def wait_for_mail():
    await trio.sleep_forever()


def app(*more):
    line = [ProcessSpec(name, "sleep 600") for name in ("first", "second", "third")]
    return SupervisorSpec(
        "app",
        [
            ProcessSpec("echo", ECHO, env={"PASSWORD": "hunter2"}),
            TaskSpec("task", wait_for_mail),
            SupervisorSpec("line", line, strategy="rest_for_one", restart_limit=RestartLimit(3, within=600)),
            TaskSpec("job", trio.lowlevel.checkpoint, schedule=Schedule(every=86400)),
            *more,
        ],
        restart_limit=None,
    )


@attrs.frozen
class Site:
    tree: object
    url: str
    http: httpx.Client

    def call(self, operation, **params):
        response = self.http.post(f"/api/{operation}", json=params)
        assert response.status_code == 200, response.text
        return response.json()

    @property
    def address(self):
        return "127.0.0.1", httpx.URL(self.url).port


def client(url, token=TOKEN, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=False, **options)


@contextlib.contextmanager
def serve(spec=None, services=(), **options):
    web = WebSpec(**{"port": free_port(), "token": TOKEN, "read_token": READ_TOKEN} | options)
    with open_tree_in_thread(spec or app(), services=[*services, web]) as tree:
        url = f"{'https' if web.tls_cert else 'http'}://127.0.0.1:{web.port}"
        with client(url) as http:
            yield Site(tree, url, http)


def events_of(response):
    """Yield the name and the data of each server-sent event."""
    for line in response.iter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            name = value
        elif field == "data":
            yield name, json.loads(value)


def front(project, *words, **options):
    """Start `nursery-sup web`, and return its process, its URL and the token in its link."""
    process = project.spawn("web", "--port", 0, *words, **options)
    line = process.stdout.readline()
    assert line.startswith("The dashboard is at http://127.0.0.1:"), process.stderr.read()
    url, _, token = line.split()[-1].partition("#token=")
    return process, url, token
