"""The response to a request that is turned away."""

import json
from collections.abc import Mapping

from starlette.responses import Response


def refusal(
    status: int, kind: str, message: str, hint: str, headers: Mapping[str, str] | None = None
) -> Response:
    """An error in the form that every error of ours has over HTTP."""
    error = {"type": kind, "message": message, "hint": hint, "path": None}
    return Response(json.dumps({"error": error}) + "\n", status, headers, "application/json")
