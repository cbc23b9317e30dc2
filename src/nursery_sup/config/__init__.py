"""Plain data to specs: YAML, TOML and JSON files, and children described over the wire.

Names load on first use, so that finding a file imports no parser.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .finding import find_config
    from .loading import Config, load, spec_from_data
    from .problems import ConfigError
    from .schema import json_schema
    from .writing import spec_to_data

__all__ = ["Config", "ConfigError", "find_config", "json_schema", "load", "spec_from_data", "spec_to_data"]

_HOMES = {
    "ConfigError": "problems",
    "find_config": "finding",
    "json_schema": "schema",
    "spec_to_data": "writing",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES.get(name, 'loading')}", __name__), name)
