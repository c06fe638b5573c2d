"""The kernel in plain Python: the reference for the C, and the fallback where that is not built."""

from protocol.native.twin.csv import from_csv, to_csv
from protocol.native.twin.packing import from_json, pack, to_entries
from protocol.native.twin.printing import to_json, to_text
from protocol.native.twin.records import keys, lift, numbers, put, rename, select
from protocol.native.twin.stream import check, gather, scan, scan_json, split

__all__ = [
    "check",
    "from_csv",
    "from_json",
    "gather",
    "keys",
    "lift",
    "numbers",
    "pack",
    "put",
    "rename",
    "scan",
    "scan_json",
    "select",
    "split",
    "to_csv",
    "to_entries",
    "to_json",
    "to_text",
]
