"""Differences in how ids and times are shown, whichever tool or resource shows them."""

from datetime import UTC, datetime, timedelta

PROJECT_SHIFT = 1000
MESSAGE_SHIFT = 1
EPOCH = datetime.fromtimestamp(0, UTC)


def moment(text):
    """The database's times have no zone, and are in UTC."""
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def real_message_id(shown_id, on):
    if "message_ids_reused" in on and str(shown_id).isdecimal():
        return int(shown_id) - MESSAGE_SHIFT
    return shown_id


def shown(value, source, on):
    """`value` as the scripted server shows it. `source` names the tool or the resource."""
    if isinstance(value, list):
        return [shown(item, source, on) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _shown_field(value, key, source, on) for key in value}


def _shown_field(row, key, source, on):
    value = row[key]
    if isinstance(value, str) and key.endswith(("_ts", "_at")):
        if "microsecond_times" in on and "file_reservation" in source:
            return (moment(value) - EPOCH) // timedelta(microseconds=1)
    elif isinstance(value, int):
        if "projects_renumbered" in on and (key == "project_id" or (key == "id" and "slug" in row)):
            return value + PROJECT_SHIFT
        if "message_ids_reused" in on and (
            key in ("message_id", "reply_to") or (key == "id" and "subject" in row)
        ):
            return value + MESSAGE_SHIFT
    return shown(value, source, on)
