"""Calls that wait in turn, in threads and in processes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.cancelling import cancellable
from agent_mail_adapter.engine.polling import PAUSE
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.places import Places
from tests.support import doomed
from tests.support.running import eventually
from tests.support.team import hold

HOUR = 3600


def places(team):
    """Without a request to the server."""
    binding = bindings.load(str(team.home))[0]
    call = Call("test", str(team.home))
    with call.cleanup:
        return Places(call.state(binding.mailbox)).present()


def waiting(team):
    return [place.agent for place in places(team)]


def _wait_for_good(client, paths, exclusive):
    hold(client, *paths, exclusive=exclusive, wait=HOUR)


class Waiters(ExitStack):
    """They never poll, so each look after the first proves that something woke them."""

    def __init__(self, team):
        super().__init__()
        self._team = team

    def start(self, call):
        """Gives the future receipt, once the call has a place or has ended."""

        def work():
            PAUSE.set(lambda state, seconds, rest: rest.take(HOUR))
            return call()

        before = {place.id for place in places(self._team)}
        pool = self.enter_context(ThreadPoolExecutor(1))
        self.enter_context(suppress(InterruptedError))
        future = pool.submit(self.enter_context(cancellable(work)))
        self.callback(lambda: future.done() or _cancel())
        eventually(lambda: future.done() or {place.id for place in places(self._team)} - before)
        return future

    def reserve(self, client, *paths, **terms):
        return self.start(lambda: hold(client, *paths, wait=HOUR, **terms))

    def in_a_process(self, client, *paths, exclusive=True):
        process = doomed.start(_wait_for_good, client, paths, exclusive)
        self.callback(process.join)
        self.callback(process.kill)
        eventually(lambda: client.agent in waiting(self._team) or not process.is_alive())
        return process


def _cancel():
    raise InterruptedError
