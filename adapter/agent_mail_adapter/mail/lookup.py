"""Finding one message by its id."""

from agent_mail_adapter.backends.protocol import Mail
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import refused


def message_in(visit: Visit, thread: str, message_id: int) -> Mail:
    mail = visit.backend.message(message_id, thread)
    if mail is None and thread == str(message_id):
        # A contact request from another project cannot be read by its id, but starts a thread.
        mail = next(
            (m for m in visit.backend.thread(thread, bodies=True)[0] if m.id == message_id), None
        )
    if mail is None:
        raise refused("unknown_message", f"This project has no message {message_id}.")
    if mail.thread != thread:
        raise refused(
            "wrong_thread", f"Message {message_id} is on thread {mail.thread}, not on {thread}."
        )
    return mail
