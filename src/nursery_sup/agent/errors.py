"""The errors of the agent."""

import importlib.util

from ..tree.errors import NotSupported, SupervisionError


class AgentError(SupervisionError):
    """The agent cannot do what was asked."""


class Unavailable(AgentError):
    """The model server, every model of a role, or a tool server cannot be used."""


class NotApproved(AgentError):
    """A write or a command needs approval, and did not get it."""


def check_installed() -> None:
    """Raise `NotSupported`, with the command to install them, unless the extra's libraries are there."""
    for module in ("mcp", "httpx2", "jsonschema"):
        if importlib.util.find_spec(module) is None:
            raise NotSupported(
                f"cannot run the agent: {module} is not installed",
                hint="Install the extra: pip install 'nursery-sup[agent]'",
            )
