"""The loops that touch every record: in C (`c/`), or in plain Python (`twin/`) where that is not built.

Both have the same functions and give the same bytes; the twin documents them. They raise ValueError
for malformed input and OverflowError past a limit. Nothing here is public.
"""

import importlib
import os
from typing import TYPE_CHECKING

from protocol.native.codes import Buffer

FORCE_TWIN = "FORWARD_FANOUT_PURE_PYTHON"


def _module_name() -> str:
    if os.environ.get(FORCE_TWIN, "") in ("", "0"):
        try:
            return importlib.import_module("protocol.native._compiled").__name__
        except ImportError:
            pass
    return "protocol.native.twin"


if TYPE_CHECKING:
    from protocol.native import twin as kernel
else:
    kernel = importlib.import_module(_module_name())

IS_NATIVE = kernel.__name__ != "protocol.native.twin"

__all__ = ["FORCE_TWIN", "IS_NATIVE", "Buffer", "kernel"]
