"""Session times: as users write them, and as a workflow's variables."""

import uuid
from datetime import datetime
from zoneinfo import ZoneInfo

from forwarder.contract import Json
from forwarder.errors import ConfigError
from forwarder.workflows.schedules import Schedule


def parse_time(text: str, zone: ZoneInfo) -> int:
    try:
        time = datetime.fromisoformat(text)
        if not 1970 <= time.year < 9000:
            raise ValueError
    except ValueError:
        raise ConfigError(
            f"'{text}' is not a session time; write 2026-01-31, '2026-01-31 07:00:00' or ISO 8601"
        ) from None
    return int(time.replace(tzinfo=time.tzinfo or zone).timestamp())


def choose(text: str, zone: ZoneInfo, schedule: Schedule | None, now: int) -> int:
    """The time that `--session` names."""
    local = datetime.fromtimestamp(now, zone)
    if text == "hourly":
        return now - local.minute * 60 - local.second
    if text == "daily":
        return parse_time(local.date().isoformat(), zone)
    if text != "schedule":
        return parse_time(text, zone)
    if schedule is None:
        raise ConfigError("--session schedule needs a workflow with a `schedule:`")
    return schedule.last_due(now)


def shown(moment: int, zone: str) -> str:
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).isoformat()


def variables(workflow: str, session: int, attempt: int, zone: ZoneInfo, schedule: Schedule | None) -> Json:
    identity = uuid.uuid5(uuid.NAMESPACE_URL, f"forward-fanout:{workflow}@{session}")
    found = _forms("", session, zone) | {
        "timezone": zone.key,
        "session_uuid": str(identity),
        "session_id": identity.node,  # 48 bits, which a JavaScript number holds exactly.
        "attempt_id": uuid.uuid5(identity, str(attempt)).node,
        "project_id": 1,
    }
    if schedule is not None:
        found |= _forms("last_", next(schedule.before(session)), zone)
        found |= _forms("next_", next(schedule.after(session)), zone)
    return found


def _forms(prefix: str, moment: int, zone: ZoneInfo) -> Json:
    time = datetime.fromtimestamp(moment, zone)
    forms = {
        "time": time.isoformat(),
        "date": f"{time:%Y-%m-%d}",
        "date_compact": f"{time:%Y%m%d}",
        "local_time": f"{time:%Y-%m-%d %H:%M:%S}",
        "tz_offset": f"{time:%z}",
        "unixtime": moment,
    }
    return {f"{prefix}session_{name}": value for name, value in forms.items()}
