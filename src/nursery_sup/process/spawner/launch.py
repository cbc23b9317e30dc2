"""Turn a request into a process: by posix_spawn where that can do it all, by fork where it cannot."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import resource
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, TypedDict

    class Request(TypedDict, total=False):
        """What to start. The descriptors that come with it become 0, 1, 2, 3... in order."""

        argv: list[bytes]
        env: list[bytes]
        search: bytes
        cwd: bytes
        umask: int
        nice: int
        rlimits: list[tuple[int, int, int]]
        user: tuple[int, int, list[int]]
        pid_variables: list[bytes]


_NEEDS_FORK = frozenset({"nice", "rlimits", "user", "pid_variables"})
_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36

_libc = ctypes.CDLL(None)


class Refused(Exception):
    """No process was left running. The arguments are the step that failed and its errno."""


def become_subreaper() -> bool:
    _libc.prctl(_PR_SET_NAME, b"nursery-spawner", 0, 0, 0)
    return bool(_libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0) == 0)


class Launcher:
    """Starts each process in a session of its own, with default signals and no other descriptors."""

    def __init__(self) -> None:
        # Python's own posix_spawn cannot name the two signals that glibc reserves, and glibc then leaves
        # them ignored in the child. Hence the direct call, with room for any libc's opaque structures.
        self._attributes = ctypes.create_string_buffer(1024)
        self._actions = ctypes.create_string_buffer(1024)
        self._can_spawn = sys.platform == "linux" and not (
            _libc.posix_spawnattr_init(self._attributes)
            or _libc.posix_spawnattr_setsigdefault(self._attributes, b"\xff" * 128)
            or _libc.posix_spawnattr_setsigmask(self._attributes, bytes(128))
            or _libc.posix_spawnattr_setflags(self._attributes, _SETSIGDEF | _SETSIGMASK | _SETSID)
        )

    def launch(self, request: Request, descriptors: list[int]) -> int:
        """Return the pid once the program has been executed. Raises `Refused`."""
        umask = os.umask(request["umask"]) if "umask" in request else None
        step = "cwd"
        try:
            os.chdir(request["cwd"])
            step = "program"
            program = find_program(request["argv"][0], request["search"])
            if self._can_spawn and len(descriptors) == 3 and _NEEDS_FORK.isdisjoint(request):
                return self._spawn(program, request, descriptors)
            return _fork(program, request, descriptors)
        except OSError as error:
            raise Refused(step, error.errno) from None
        finally:
            os.chdir("/")
            if umask is not None:
                os.umask(umask)

    def _spawn(self, program: bytes, request: Request, descriptors: list[int]) -> int:
        pid = ctypes.c_int()
        argv, env = _strings(request["argv"]), _strings(request["env"])
        _libc.posix_spawn_file_actions_init(self._actions)
        for target, fd in enumerate(descriptors):
            _libc.posix_spawn_file_actions_adddup2(self._actions, fd, target)
        failure = _libc.posix_spawn(ctypes.byref(pid), program, self._actions, self._attributes, argv, env)
        _libc.posix_spawn_file_actions_destroy(self._actions)
        if failure:
            raise Refused("exec", failure)
        return pid.value


def find_program(name: bytes, search: bytes) -> bytes:
    """The file that a shell would run for this name."""
    candidates = [name] if b"/" in name else [(folder or b".") + b"/" + name for folder in search.split(b":")]
    for path in candidates:
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    number = errno.EACCES if any(map(os.path.exists, candidates)) else errno.ENOENT
    raise OSError(number, os.strerror(number))


def _strings(items: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(items) + 1))(*items)


def _fork(program: bytes, request: Request, descriptors: list[int]) -> int:
    env = {name: value for name, _, value in (item.partition(b"=") for item in request["env"])}
    reader, writer = os.pipe()
    try:
        try:
            pid = os.fork()
            if pid == 0:
                _become(program, request, env, descriptors, writer)
        finally:
            os.close(writer)
        complaint = os.read(reader, 256)
    except OSError as error:
        raise Refused("exec", error.errno) from None
    finally:
        os.close(reader)
    if complaint:
        os.waitpid(pid, 0)
        step, _, number = complaint.decode().rpartition(" ")
        raise Refused(step, int(number))
    return pid


def _become(
    program: bytes, request: Request, env: dict[bytes, bytes], descriptors: list[int], complaints: int
) -> NoReturn:
    step = "exec"
    try:
        os.setsid()
        # Everything moves out of the way first, since a source may sit where another must land.
        floor = len(descriptors)
        complaints = fcntl.fcntl(complaints, fcntl.F_DUPFD_CLOEXEC, floor)
        for target, fd in enumerate([fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, floor) for fd in descriptors]):
            os.dup2(fd, target)
        for name in request.get("pid_variables", ()):
            env[name] = b"%d" % os.getpid()
        for limit, soft, hard in request.get("rlimits", ()):
            step = f"rlimit {limit}"
            resource.setrlimit(limit, (soft, hard))
        if "nice" in request:
            step = "nice"
            os.setpriority(os.PRIO_PROCESS, 0, request["nice"])
        if "user" in request:
            step = "user"
            uid, gid, groups = request["user"]
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
        step = "exec"
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execve(program, request["argv"], env)
    except BaseException as error:
        os.write(complaints, f"{step} {getattr(error, 'errno', None) or errno.EPERM}".encode())
    finally:
        os._exit(127)
