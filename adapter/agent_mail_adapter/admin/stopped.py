"""Making sure that nothing owns a root before its files are touched."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from agent_mail_adapter.backends.connect import open_backend
from agent_mail_adapter.backends.ownership import busy, owned, require_unowned
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict

_ANSWER_SECONDS = 5.0


@contextmanager
def alone_on(root: str) -> Iterator[None]:
    """Turns are per state folder, and another's running restore must not pass for a killed one."""
    if sys.platform == "win32" or not os.path.isdir(root):
        yield
        return
    import fcntl

    descriptor = os.open(root, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy(root) from None
        yield
    finally:
        os.close(descriptor)


def require_stopped(site: Site) -> None:
    binding = site.binding
    require_unowned(binding.storage_root, binding.database, site.call.deadline)
    # A server in a container, or of another user, is not among the processes seen here.
    if binding.url and _answers(site):
        raise owned(binding.storage_root, f"answers at {binding.url}", binding.owner())


def _answers(site: Site) -> bool:
    deadline = Deadline(min(_ANSWER_SECONDS, site.call.deadline.remaining()))
    # Without the token, which the operator may not have: a refusal is an answer too.
    binding = site.binding._replace(token_env=None)
    try:
        with closing(open_backend(binding, deadline, site.memory, site.bindings)) as backend:
            backend.projects()
    except Verdict as verdict:
        return verdict.outcome is not Outcome.UNAVAILABLE
    return True
