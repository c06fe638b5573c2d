"""Named places at which a test can have this process killed, as a crash would."""

import os
import signal

KILL_AT = "FORWARD_FANOUT_KILL_AT"
"""Set to a point's name, or to `name:n` for the nth time that it is reached."""

_name, _, _count = os.environ.get(KILL_AT, "").partition(":")
_remaining = int(_count or 1)


def point(name: str) -> None:
    global _remaining
    if name == _name:
        _remaining -= 1
        if _remaining <= 0:
            os.kill(os.getpid(), signal.SIGKILL)
