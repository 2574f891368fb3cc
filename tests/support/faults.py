import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.proxy import delay_forward

RESERVE = "file_reservation_paths"
RENEW = "renew_file_reservations"
RELEASE = "release_file_reservations"
SEND = "send_message"
ACK = "acknowledge_message"
REGISTER = "register_agent"
LISTING = "file_reservations/"


def postpone(proxy, name, *, close=True):
    """Keep the next such call from the server until the returned function is called."""
    go = threading.Event()
    fault = delay_forward(go, close)
    proxy.inject(name, fault)

    def land():
        go.set()
        assert fault.landed.wait(60)

    return land


def as_error(reply):
    reply["result"] = {"isError": True, "content": [{"type": "text", "text": "It broke."}]}


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def ids(reservations):
    return [row.id for row in reservations]


def expiry(team, lease_id):
    """In seconds, from the database."""
    query = "SELECT strftime('%s', expires_ts) + 0 AS at FROM file_reservations WHERE id = ?"
    return team.server.sql(query, lease_id)[0]["at"]
