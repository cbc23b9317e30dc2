"""What the server offers, derived from tables of operations."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from nursery_sup.control.table import Feed, Operation
from nursery_sup.workspace.answer import Answer

#: The tools that change something, yet end no process and overwrite nothing.
_HARMLESS = frozenset({"git_commit", "reopen_logs", "create_policy", "enable_schedule"})


class Tool(NamedTuple):
    """`perform` takes the arguments that `row` has checked."""

    row: Operation
    perform: Callable[[dict[str, Any], Feed], Awaitable[Answer]]

    @property
    def read_only(self) -> bool:
        return self.row.access == "read"

    def describe(self) -> dict[str, Any]:
        """Its entry in the answer to `tools/list`."""
        params = self.row.describe({})["params"]
        return {
            "name": self.row.name,
            "description": " ".join((inspect.getdoc(self.row.function) or "").split()),
            "inputSchema": {
                "type": "object",
                "properties": {each["name"]: _simplified(each["schema"]) for each in params},
                "required": [each["name"] for each in params if each["required"]],
                "additionalProperties": False,
            },
            "annotations": {
                "readOnlyHint": self.read_only,
                "destructiveHint": not self.read_only and self.row.name not in _HARMLESS,
                "openWorldHint": self.row.access == "code",
            },
        }


def tool_on(subject: object, row: Operation) -> Tool:
    """The tool for an operation that returns an `Answer`, and whose first parameter is `subject`."""

    async def perform(arguments: dict[str, Any], feed: Feed) -> Answer:
        answer = await row.function(subject, *[feed] * bool(row.notifies), **arguments)
        assert isinstance(answer, Answer)
        return answer

    return Tool(row, perform)


def _simplified(schema: dict[str, Any]) -> dict[str, Any]:
    """Many models' tool formats know no null, and want a type beside an enum. Leaving out means null."""
    schema = {key: value for key, value in schema.items() if value is not None}
    if "anyOf" in schema:
        options = [_simplified(each) for each in schema.pop("anyOf") if each != {"type": "null"}]
        return schema | (options[0] if len(options) == 1 else {"anyOf": options})
    return schema | {"type": "string"} if "enum" in schema else schema
