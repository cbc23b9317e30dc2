"""JSON as it crosses the network: strict, and of bounded depth."""

import json
from typing import Any, NoReturn

from .errors import InvalidRequest, ParseError

MAX_NESTING = 64


def decode(text: str | bytes, subject: str, hint: str) -> Any:
    """Raises `ParseError` or `InvalidRequest`, about `subject`."""
    too_deep = InvalidRequest(f"{subject} is nested more than {MAX_NESTING} deep", hint="Flatten it.")
    try:
        parsed = json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise ParseError(f"{subject} is not JSON: {error}", hint=hint) from None
    level = [parsed] if isinstance(parsed, list | dict) else []
    for _ in range(MAX_NESTING):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [item for item in inner if type(item) in (list, dict)]):
            return parsed
    raise too_deep


def encode(data: object) -> str:
    """JSON on one line. A number that JSON lacks, such as NaN, becomes null."""
    try:
        return json.dumps(data, separators=(",", ":"), allow_nan=False)
    except ValueError:
        return encode(json.loads(json.dumps(data), parse_constant=lambda name: None))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
