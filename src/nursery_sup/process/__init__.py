"""OS processes as children: `ProcessSpec`, its options and its probes."""

from .options import Limits, Log, Socket
from .probes import CommandProbe, HttpProbe, LogProbe, NotifyProbe, TcpProbe, UptimeProbe
from .spec import ProcessSpec

__all__ = [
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
]
