"""The plugin API. See docs/plugins.md.

The names load on first use, so that a command does not pay for Arrow and pydantic before it needs them.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "ConfigError",
    "DataError",
    "Filter",
    "ForwarderError",
    "Input",
    "LocalPath",
    "Options",
    "Output",
    "Page",
    "Plan",
    "Secret",
    "Task",
    "Transaction",
    "Writer",
    "column",
    "column_index",
    "is_records",
]

if TYPE_CHECKING:
    from forwarder.config.options import LocalPath, Options, Secret
    from forwarder.contract import Filter, Input, Output, Plan, Task, Transaction, Writer
    from forwarder.errors import ConfigError, DataError, ForwarderError
    from forwarder.pages import Page, column, column_index, is_records
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in ("errors", "pages", "config.options", "contract"):
                if name in (names := vars(importlib.import_module(f"forwarder.{home}"))):
                    return names[name]
        raise AttributeError(f"module 'forwarder' has no attribute '{name}'")
