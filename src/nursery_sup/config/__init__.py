"""Plain data to specs: YAML, TOML and JSON files, and children described over the wire.

Names load on first use, so that finding a file imports no parser.
"""

from typing import TYPE_CHECKING

from nursery_sup.lazy import on_first_use

__all__ = ["Config", "ConfigError", "load", "spec_from_data"]

if TYPE_CHECKING:
    from .loading import Config, load, spec_from_data
    from .problems import ConfigError
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "loading": "Config load spec_from_data",
            "problems": "ConfigError",
        },
    )

    def __dir__():
        return __all__
