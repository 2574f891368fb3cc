import time
from datetime import UTC, datetime, timedelta


def eventually(condition):
    give_up = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.05)
    return found


def shorten(team, seconds):
    """Make the team's leases end soon. On the fork every look at one's own lease sees this."""
    end = (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%d %H:%M:%S.%f")
    for row in team.rows("file_reservations"):
        update = "UPDATE file_reservations SET expires_ts = ? WHERE id = ?"
        team.server.execute(update, end, row["id"])
