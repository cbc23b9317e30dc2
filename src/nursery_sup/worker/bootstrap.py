"""The program of a worker, which its code can import as `nursery_worker`.

It runs as a script under any virtualenv's interpreter, so it uses nothing but the standard library.
"""

from __future__ import annotations

import contextvars
import importlib
import inspect
import itertools
import json
import logging
import os
import queue
import select
import selectors
import socket
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

MAX_FRAME = 16 * 1024 * 1024
_MOST_OPEN = 256
_LONGEST_TEXT = 64 * 1024
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_decode = json.JSONDecoder().decode
_current: contextvars.ContextVar[_Job] = contextvars.ContextVar("job")
_worker: _Worker


class HostError(Exception):
    """A function of the host raised. `type` and `traceback` are those of its exception."""

    def __init__(self, error: dict[str, str]) -> None:
        super().__init__(f"{error['type']}: {error['message']}")
        self.type, self.traceback = error["type"], error["traceback"]


def call(method: str, /, *args: object, **kwargs: object) -> Any:
    """Call a function of the host, and block until it has answered."""
    answer = _worker.ask("call", method, args, kwargs).get()
    if answer["type"] == "error":
        raise HostError(answer["error"])
    return answer["value"]


async def call_async(method: str, /, *args: object, **kwargs: object) -> Any:
    """`call`, for an async handler."""
    return await _worker.loop.in_thread(partial(call, method, *args, **kwargs))


def send(method: str, /, *args: object, **kwargs: object) -> None:
    """Call a function of the host one way. It blocks only while the host is far behind."""
    _worker.ask("send", method, args, kwargs)


def cancelled() -> bool:
    """Whether the caller of the present handler has left, so that its work is of no use."""
    return _current.get().cancelled


def _describe(error: BaseException) -> dict[str, str]:
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames)) if frames else ""
    text = "(its __str__ failed)"
    with suppress(Exception):
        text = str(error)
    return {
        "type": type(error).__name__,
        "message": text[:_LONGEST_TEXT],
        "traceback": trace[-_LONGEST_TEXT:],
    }


def _execute(path: str, name: str) -> types.ModuleType:
    """Run a file from its source: cached bytecode would hide an edit made within the same second."""
    path = os.path.abspath(path)
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    if os.path.dirname(path) not in sys.path:
        sys.path.insert(0, os.path.dirname(path))
    module = types.ModuleType(name)
    module.__file__ = path
    if name != "__main__":
        sys.modules[name] = module
    exec(code, vars(module))
    return module


def _methods_of(thing: Any) -> dict[str, Callable[..., Any]]:
    """What may be called: nothing private, and nothing that a module merely imported."""
    if inspect.isroutine(thing):
        return {thing.__name__: thing}
    if isinstance(thing, types.ModuleType):
        own = [name for name, it in vars(thing).items() if getattr(it, "__module__", "") == thing.__name__]
        names = getattr(thing, "__all__", own)
    else:
        names = [name for name in dir(thing) if inspect.isroutine(inspect.getattr_static(thing, name, None))]
    found = {name: getattr(thing, name) for name in names if not name.startswith("_")}
    return {name: it for name, it in found.items() if callable(it) and not isinstance(it, type)}


class _Job:
    def __init__(self, request: dict[str, Any], window: int) -> None:
        self.request = request
        self.id = request["id"]
        self.cancelled = False
        self.interrupt: Callable[[], object] | None = None
        self.credit = threading.Semaphore(window) if request["type"] == "stream" else None


class _Loop:
    """The event loop of async handlers, on a thread of its own."""

    def __init__(self, library: str) -> None:
        self._is_trio = library == "trio"
        self._library: Any = importlib.import_module(library)
        self._tasks: set[object] = set()
        if self._is_trio:
            tokens: queue.SimpleQueue[Any] = queue.SimpleQueue()
            threading.Thread(target=self._library.run, args=(self._hold, tokens), daemon=True).start()
            self._soon = tokens.get().run_sync_soon
        else:
            loop = self._library.new_event_loop()
            threading.Thread(target=loop.run_forever, daemon=True).start()
            self._soon = loop.call_soon_threadsafe

    async def _hold(self, tokens: queue.SimpleQueue[Any]) -> None:
        async with self._library.open_nursery() as self._nursery:
            tokens.put(self._library.lowlevel.current_trio_token())
            await self._library.sleep_forever()

    def start(self, job: _Job, work: Any) -> None:
        if self._is_trio:
            self._soon(self._nursery.start_soon, self._see_through, job, work)
        else:
            self._soon(lambda: self._tasks.add(self._library.ensure_future(self._see_through(job, work))))

    async def in_thread(self, fn: Callable[[], Any]) -> Any:
        return await (self._library.to_thread.run_sync(fn) if self._is_trio else self._library.to_thread(fn))

    async def _see_through(self, job: _Job, work: Any) -> None:
        _current.set(job)
        scope = self._library.CancelScope() if self._is_trio else self._library.current_task()
        job.interrupt = partial(self._soon, scope.cancel)
        if job.cancelled:
            scope.cancel()
        value = error = None
        try:
            with scope if self._is_trio else nullcontext():
                value = await self._drive(job, work)
        except BaseException as caught:
            error = caught
        self._tasks.discard(scope)
        _worker.answer(job, value, error)

    async def _drive(self, job: _Job, work: Any) -> Any:
        if not inspect.isasyncgen(work):
            return await work
        try:
            if job.credit is None:
                return [item async for item in work]
            async for item in work:
                if not job.credit.acquire(blocking=False):
                    await self.in_thread(job.credit.acquire)
                if job.cancelled:
                    break
                _worker.write({"type": "item", "id": job.id, "value": item})
        finally:
            await work.aclose()


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if os.getpid() != _worker.pid:  # A fork must not write frames into the middle of ours.
            return print(record.levelname, self.format(record), file=sys.stderr)
        try:
            message = {"type": "log", "logger": record.name, "level": record.levelno, "time": record.created}
            message |= {"file": record.pathname, "line": record.lineno, "function": record.funcName}
            message["message"] = record.getMessage()[:_LONGEST_TEXT]
            message["extra"] = {key: _plain(it) for key, it in vars(record).items() if key not in _STANDARD}
            if record.exc_info and record.exc_info[1] is not None:
                message["traceback"] = _describe(record.exc_info[1])["traceback"]
            _worker.write(message)
        except Exception:
            self.handleError(record)


def _plain(value: object) -> object:
    try:
        _encode(value)
    except (TypeError, ValueError, RecursionError):
        return repr(value)
    return value


class _Worker:
    """The main thread reads the socket when it is idle, which saves each call a change of threads.

    While it runs a handler, a listener reads instead, answers heartbeats and starts more threads.
    """

    def __init__(self, address: str) -> None:
        self.pid = os.getpid()
        self.loop: _Loop
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        self._input = bytearray()
        self._reading = threading.Lock()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._writing = threading.RLock()
        self._lock = threading.Lock()
        self._script_lock = threading.Lock()
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._options: dict[str, Any] = {}
        self._sources: dict[str, dict[str, Callable[..., Any]]] = {}
        self._methods: dict[str, Callable[..., Any]] = {}
        self._jobs: dict[int, _Job] = {}
        self._todo: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._threads, self._occupied = 1, 0
        self._ids = itertools.count(1)
        self._asked: dict[int, queue.SimpleQueue[dict[str, Any]]] = {}
        self._may_ask = threading.Semaphore(_MOST_OPEN)

    def serve(self) -> None:
        options = self._options
        while not options:
            self._read(0)
        logging.root.addHandler(_Forwarder())
        logging.root.setLevel(options["log_level"])
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self._load_target(options["target"])
        except Exception as error:
            told = _describe(error)
            sys.stderr.write(told["traceback"])
            self.write({"type": "failed", "message": f"{told['type']}: {told['message']}"})
            sys.exit(1)
        self.write({"type": "ready"})
        self._work(self._next_job)
        while self._jobs or self._asked:
            time.sleep(0.002)

    def write(self, message: dict[str, Any]) -> None:
        body = _encode(message).encode()
        if len(body) > MAX_FRAME:
            raise ValueError(f"it takes {len(body):,} bytes, over the frame limit of {MAX_FRAME:,}")
        with self._writing:
            self._socket.sendall(len(body).to_bytes(4, "big") + body)

    def ask(self, kind: str, method: str, args: object, kwargs: object) -> queue.SimpleQueue[dict[str, Any]]:
        self._may_ask.acquire()
        number = next(self._ids)
        box = self._asked[number] = queue.SimpleQueue()
        try:
            self.write({"type": kind, "id": number, "method": str(method), "args": args, "kwargs": kwargs})
        except Exception:
            del self._asked[number]
            self._may_ask.release()
            raise
        return box

    def answer(self, job: _Job, value: object, error: BaseException | None) -> None:
        if isinstance(error, SystemExit):
            if not isinstance(error.code, (int, type(None))):
                print(error.code, file=sys.stderr)
            os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
        if error is None:
            try:
                self.write({"type": "result", "id": job.id, "value": value})
            except Exception as refusal:
                error = ValueError(f"its result cannot be sent as JSON: {refusal}")
        if error is not None:
            self.write({"type": "error", "id": job.id, "error": _describe(error)})
        del self._jobs[job.id]

    def _read(self, flags: int) -> None:
        buffer = self._input
        try:
            if not (data := self._socket.recv(65536, flags)):
                raise ConnectionError
            buffer += data
            while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "big")):
                message = _decode(buffer[4:end].decode())
                del buffer[:end]
                self._handle(message)
        except BlockingIOError:
            pass
        except Exception as error:
            if not isinstance(error, ConnectionError):  # Which only means that the host is gone.
                traceback.print_exc()
            os._exit(1)

    def _listen(self) -> None:
        while True:
            self._selector.select()
            with self._reading:
                self._read(socket.MSG_DONTWAIT)

    def _next_job(self) -> _Job | None:
        with self._reading:
            while True:
                if not self._todo.empty():
                    with suppress(queue.Empty):  # Another thread may take it first.
                        return self._todo.get_nowait()
                self._selector.unregister(self._socket)
                self._poll.poll()  # A blocking recv would also be woken each time that the host reads.
                self._read(0)
                self._selector.register(self._socket, selectors.EVENT_READ)

    def _handle(self, message: dict[str, Any]) -> None:
        kind = message["type"]
        if kind in ("call", "stream", "load", "run"):
            self._jobs[message["id"]] = new = _Job(message, self._options["window"])
            with self._lock:
                self._occupied += 1
            if self._occupied > self._threads < self._options["concurrency"]:
                with suppress(RuntimeError):  # At a limit, the threads that there are will do.
                    threading.Thread(target=self._work, args=(self._todo.get,), daemon=True).start()
                    self._threads += 1
            self._todo.put(new)
        elif kind in ("result", "error"):
            self._asked.pop(message["id"]).put(message)
            self._may_ask.release()
        elif kind == "ping":
            # Not from this thread: it must go on reading even when the socket is too full to write to.
            threading.Thread(target=self.write, args=({"type": "pong"},), daemon=True).start()
        elif kind == "start":
            self._options.update(message)
        elif kind == "stop":
            for _ in range(self._threads):
                self._todo.put(None)
        elif job := self._jobs.get(message.get("id", 0)):
            job.cancelled |= kind == "cancel"
            if job.credit is not None:
                job.credit.release(message.get("count", 1))
            if job.cancelled and job.interrupt is not None:
                job.interrupt()

    def _work(self, next_job: Callable[[], _Job | None]) -> None:
        while job := next_job():
            _current.set(job)
            value = error = None
            try:
                value = None if job.cancelled else self._perform(job)
            except BaseException as caught:
                error = caught
            with self._lock:
                self._occupied -= 1
            if value is not job:
                self.answer(job, value, error)

    def _perform(self, job: _Job) -> object:
        """Return the result, or the job itself if the event loop has taken it."""
        request = job.request
        name = request["method"]
        if request["type"] == "load":
            return self._load_script(name)
        if request["type"] == "run":
            return self._run_script(name, request["args"])
        if (handler := self._methods.get(name)) is None:
            raise LookupError(f'no method is named "{name}". It has: {", ".join(sorted(self._methods))}')
        work = handler(*request["args"], **request.get("kwargs", {}))
        if isinstance(work, (types.CoroutineType, types.AsyncGeneratorType)):
            with self._lock:
                if not hasattr(self, "loop"):
                    self.loop = _Loop(self._library_of(handler))
            self.loop.start(job, work)
            return job
        if job.credit is None:
            return list(work) if isinstance(work, types.GeneratorType) else work
        for item in work:
            job.credit.acquire()
            if job.cancelled:
                break
            self.write({"type": "item", "id": job.id, "value": item})
        return None

    def _library_of(self, handler: Callable[..., Any]) -> str:
        if self._options["async_library"] != "auto":
            return str(self._options["async_library"])
        return "trio" if "trio" in getattr(inspect.unwrap(handler), "__globals__", ()) else "asyncio"

    def _load_target(self, target: str) -> None:
        if self._options["script"]:
            self._load_script(target)
            return
        module, _, name = target.partition(":")
        thing: Any = importlib.import_module(module)
        for step in filter(None, name.split(".")):
            thing = getattr(thing, step)
        if isinstance(thing, type):
            thing = thing(*self._options["args"], **self._options["kwargs"])
        self._offer(target, _methods_of(thing))

    def _load_script(self, path: str) -> list[str]:
        stem = os.path.splitext(os.path.basename(path))[0]
        methods = _methods_of(_execute(path, f"{stem}_script"))
        self._offer(os.path.realpath(path), methods)
        return sorted(methods)

    def _offer(self, source: str, methods: dict[str, Callable[..., Any]]) -> None:
        with self._lock:
            self._sources.pop(source, None)
            self._sources[source] = methods
            self._methods = {name: it for each in self._sources.values() for name, it in each.items()}

    def _run_script(self, path: str, args: list[object]) -> dict[str, object]:
        code, error = 0, None
        with self._script_lock:  # There is one sys.argv.
            began, before, sys.argv = time.monotonic(), sys.argv, [path, *map(str, args)]
            try:
                _execute(path, "__main__")
            except SystemExit as end:
                plain = isinstance(end.code, (int, type(None)))
                code, error = (int(end.code or 0), None) if plain else (1, _describe(end))
            except Exception as caught:
                code, error = 1, _describe(caught)
            finally:
                sys.argv = before
        return {"ok": code == 0, "code": code, "error": error, "seconds": time.monotonic() - began}


if __name__ == "__main__":
    sys.modules["nursery_worker"] = sys.modules[__name__]
    sys.path[:] = [os.getcwd(), *(each for each in sys.path if each != os.path.dirname(__file__))]
    _worker = _Worker(os.environ.pop("NURSERY_SUP_WORKER_SOCKET"))
    _worker.serve()
