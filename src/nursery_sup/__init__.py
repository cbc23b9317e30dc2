"""Erlang-style supervision trees for Python, built on Trio.

Names load on first use, so that a client of a running tree never imports Trio.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .container import ContainerSpec
    from .control import ControlSpec
    from .history.alerts import Alert, AlertsSpec
    from .history.errors import StorageError
    from .history.reading import read_history
    from .history.spec import HistorySpec
    from .host.beside_asyncio import AsyncioTree, open_tree_in_asyncio
    from .host.foreground import main
    from .host.in_thread import BlockingTree, open_tree_in_thread
    from .plugin.sdk import Plugin
    from .plugin.spec import PluginSpec
    from .process import (
        CommandProbe,
        HttpProbe,
        Limits,
        Log,
        LogProbe,
        NotifyProbe,
        ProcessSpec,
        Socket,
        TcpProbe,
        UptimeProbe,
    )
    from .schedule import Schedule
    from .tree.capabilities import CallFailed, CallTimedOut, RemoteError, WorkerDied
    from .tree.context import RunContext, current_path, current_tree, stop_requested, wait_stop_requested
    from .tree.errors import (
        ChildExists,
        ChildNotFound,
        NotSupported,
        SpecError,
        StartFailed,
        StopTimedOut,
        SupervisionError,
        SupervisorGaveUp,
        TreeClosed,
    )
    from .tree.events import Event
    from .tree.handle import Tree
    from .tree.health import FunctionProbe, Probe, ProbeFailed
    from .tree.opening import open_tree, run_tree
    from .tree.policy import Backoff, RestartLimit
    from .tree.render import render_tree
    from .tree.specs import ChildSpec, SupervisorSpec
    from .tree.status import Changes, ChildStatus, Exit
    from .tree.task import TaskSpec, ValueOf
    from .tree.watch import Watch
    from .web import WebSpec
    from .worker import Circuit, CircuitBreaker, CircuitOpen, PoolSpec, QueueFull, WorkerSpec

__all__ = [
    "Alert",
    "AlertsSpec",
    "AsyncioTree",
    "Backoff",
    "BlockingTree",
    "CallFailed",
    "CallTimedOut",
    "Changes",
    "ChildExists",
    "ChildNotFound",
    "ChildSpec",
    "ChildStatus",
    "Circuit",
    "CircuitBreaker",
    "CircuitOpen",
    "CommandProbe",
    "ContainerSpec",
    "ControlSpec",
    "Event",
    "Exit",
    "FunctionProbe",
    "HistorySpec",
    "HttpProbe",
    "Limits",
    "Log",
    "LogProbe",
    "NotSupported",
    "NotifyProbe",
    "Plugin",
    "PluginSpec",
    "PoolSpec",
    "Probe",
    "ProbeFailed",
    "ProcessSpec",
    "QueueFull",
    "RemoteError",
    "RestartLimit",
    "RunContext",
    "Schedule",
    "Socket",
    "SpecError",
    "StartFailed",
    "StopTimedOut",
    "StorageError",
    "SupervisionError",
    "SupervisorGaveUp",
    "SupervisorSpec",
    "TaskSpec",
    "TcpProbe",
    "Tree",
    "TreeClosed",
    "UptimeProbe",
    "ValueOf",
    "Watch",
    "WebSpec",
    "WorkerDied",
    "WorkerSpec",
    "current_path",
    "current_tree",
    "main",
    "open_tree",
    "open_tree_in_asyncio",
    "open_tree_in_thread",
    "read_history",
    "render_tree",
    "run_tree",
    "stop_requested",
    "wait_stop_requested",
]

_HOMES = {
    "container": ("ContainerSpec",),
    "control": ("ControlSpec",),
    "history.alerts": ("Alert", "AlertsSpec"),
    "history.errors": ("StorageError",),
    "history.reading": ("read_history",),
    "history.spec": ("HistorySpec",),
    "host.beside_asyncio": ("AsyncioTree", "open_tree_in_asyncio"),
    "host.foreground": ("main",),
    "host.in_thread": ("BlockingTree", "open_tree_in_thread"),
    "plugin.sdk": ("Plugin",),
    "plugin.spec": ("PluginSpec",),
    "process": (
        "CommandProbe",
        "HttpProbe",
        "Limits",
        "Log",
        "LogProbe",
        "NotifyProbe",
        "ProcessSpec",
        "Socket",
        "TcpProbe",
        "UptimeProbe",
    ),
    "schedule": ("Schedule",),
    "tree.capabilities": ("CallFailed", "CallTimedOut", "RemoteError", "WorkerDied"),
    "tree.context": ("RunContext", "current_path", "current_tree", "stop_requested", "wait_stop_requested"),
    "tree.errors": (
        "ChildExists",
        "ChildNotFound",
        "NotSupported",
        "SpecError",
        "StartFailed",
        "StopTimedOut",
        "SupervisionError",
        "SupervisorGaveUp",
        "TreeClosed",
    ),
    "tree.events": ("Event",),
    "tree.handle": ("Tree",),
    "tree.health": ("FunctionProbe", "Probe", "ProbeFailed"),
    "tree.opening": ("open_tree", "run_tree"),
    "tree.policy": ("Backoff", "RestartLimit"),
    "tree.render": ("render_tree",),
    "tree.specs": ("ChildSpec", "SupervisorSpec"),
    "tree.status": ("Changes", "ChildStatus", "Exit"),
    "tree.task": ("TaskSpec", "ValueOf"),
    "tree.watch": ("Watch",),
    "web": ("WebSpec",),
    "worker": ("Circuit", "CircuitBreaker", "CircuitOpen", "PoolSpec", "QueueFull", "WorkerSpec"),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f".{home}", __name__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return list(__all__)
