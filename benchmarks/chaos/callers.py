"""Clients that call the daemon side by side, and remember what it acknowledged."""

import collections
import contextlib
import queue
import random
import re
import threading
import urllib.request

from world import TOKEN

from nursery_sup import SupervisionError
from nursery_sup.control import Disconnected, Unreachable

#: Any client may restart or crash these. None may stop them, so at rest they must run.
SHARED = [
    *("flood", "stamped", "family", "stubborn", "shell", "probed", "detached", "rolling", "edited"),
    *("all", "all/all-a", "all/task", "all/all-b", "rest", "rest/source", "rest/rest-a", "rest/user"),
]
#: What a caller can be asked to do, with weights.
CALLS = {
    "restart": 8,
    "crash": 8,
    "roll": 2,
    "stop_or_start": 6,
    "scale": 4,
    "add_or_remove": 4,
    "call_worker": 4,
    "look": 4,
    "walk_away": 1,
}


class Caller(threading.Thread):
    """Each owns some children, so that its last acknowledged change says how they must be.

    `promised` has, by path, the value and the life of the daemon that it holds for (None: any life).
    """

    def __init__(self, number, world, run):
        super().__init__(daemon=True)
        self.orders = queue.Queue(4)
        self.promised = {}
        self.errors = collections.Counter()
        self._number = number
        self._world = world
        self._run = run
        self._client = None
        self.start()

    def run(self):
        while True:
            name, seed = self.orders.get()
            try:
                self._client = self._client or self._world.connect()
                getattr(self, name)(random.Random(seed))
                self._run.count(name)
            except SupervisionError as error:
                self._note(name, error)
            except Exception as error:
                self._run.find("unexplained", f"{name}: {error!r}")
            finally:
                self.orders.task_done()

    def hang_up(self):
        if self._client:
            self._client.close()
        self._client = None

    def _note(self, name, error):
        self.errors[f"{name}: {type(error).__name__}: " + re.sub(r"[\d.]+", "N", error.message)[:300]] += 1
        if isinstance(error, Disconnected | Unreachable):
            self.hang_up()
            if "in time" in error.message or "timed out" in error.message:
                self._run.find("stuck", f"{name} got no answer: {error.message}")
        else:
            self._run.count(name)
            if type(error).__name__ == "InternalError":
                self._run.find("unexplained", f"{name}: {error.message}")

    def _change(self, path, value, method, /, *, stored=False, **params):
        """Until the answer comes, and if it is an error, either outcome is allowed."""
        life = None if stored else self._run.life
        before = self.promised.pop(path, None)
        try:
            self._client.call(method, **params)
        except SupervisionError as error:
            if before and error.message.startswith("nothing was changed"):
                self.promised[path] = before
            raise
        self.promised[path] = value, life

    def restart(self, chance):
        self._client.call("restart", path=chance.choice(SHARED))

    def crash(self, chance):
        self._client.call("crash", path=chance.choice(SHARED))

    def roll(self, chance):
        self._client.call("restart", path="rolling", rolling=True)

    def stop_or_start(self, chance):
        path = f"own-{self._number}"
        method, state = chance.choice([("stop", "stopped"), ("start", "running")])
        self._change(path, state, method, path=path)

    def scale(self, chance):
        path, count = f"set-{self._number}", chance.randint(1, 4)
        self._change(path, count, "scale", path=path, count=count)

    def add_or_remove(self, chance):
        path = f"added-{self._number}-{chance.randrange(2)}"
        if any(child.path == path for child in self._client.status().children):
            self._change(path, "absent", "remove", stored=True, path=path)
        else:
            self._change(path, "running", "add", stored=True, spec=self._world.child(path, "family"))

    def call_worker(self, chance):
        path = chance.choice(["worker", "pool", "pool", *["plugin"] * self._world.has_plugin])
        a, b = chance.randrange(10**6), chance.randrange(10**6)
        if (total := self._client.call("call", path=path, method="add", args=[a, b], timeout=0.1)) != a + b:
            self._run.find("unexplained", f"{path} said that {a} + {b} is {total}")

    def look(self, chance):
        method = chance.choice(["status", "why", "logs", "usage", "history", "metrics"])
        if method != "metrics":
            self._client.call(method, path=chance.choice(SHARED[:9]))
        elif self._world.has_web:
            url = f"http://127.0.0.1:{self._world.web_port}/metrics"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with contextlib.suppress(OSError):
                direct.open(urllib.request.Request(url, headers={"X-API-Key": TOKEN}), timeout=5).close()

    def walk_away(self, chance):
        self._client.subscribe(chance.choice(["open_events", "open_logs"]))
        self.hang_up()

    def reload(self, chance):
        world = self._world
        with world.editing:
            if chance.random() < 0.2:
                world.write_file('{"children": [')
                try:
                    self._client.call("reload")
                finally:
                    world.write_file()
                self._run.find("unexplained", "a broken file was accepted")
            world.edition += 1
            world.write_file()
            self._change("edited", f"edition-{world.edition}", "reload", stored=True)

    def upgrade(self, chance):
        self._client.call("upgrade")
