"""The clients' methods for hosted email. `EmailResult.of(receipt)` types what they return."""

from collections.abc import Sequence

from agent_mail_adapter.api.calls import Calls, Result


class HostedEmail(Calls[Result]):
    def email_inboxes(self, *, limit: int | None = None, page: str | None = None) -> Result:
        """List the inboxes that the API key can see."""
        return self._call("email inboxes", limit=limit, page=page)

    def email_list(
        self,
        *,
        inbox: str,
        labels: Sequence[str] = (),
        limit: int | None = None,
        page: str | None = None,
    ) -> Result:
        """List an inbox's email, newest first, with previews."""
        return self._call("email list", inbox=inbox, labels=labels, limit=limit, page=page)

    def email_read(self, *, inbox: str, message: str) -> Result:
        """Read one email, without marking it read."""
        return self._call("email read", inbox=inbox, message=message)

    def email_thread(
        self, *, inbox: str, thread: str, limit: int | None = None, page: str | None = None
    ) -> Result:
        """Read a thread of email."""
        return self._call("email thread", inbox=inbox, thread=thread, limit=limit, page=page)

    def email_draft(
        self,
        *,
        inbox: str,
        to: Sequence[str],
        subject: str,
        body: str,
        cc: Sequence[str] = (),
        bcc: Sequence[str] = (),
        html: str | None = None,
        key: str | None = None,
    ) -> Result:
        """Save a draft. Nothing is sent."""
        letter = {"to": to, "cc": cc, "bcc": bcc, "subject": subject, "body": body, "html": html}
        return self._call("email draft", inbox=inbox, key=key, **letter)

    def email_send(
        self,
        *,
        inbox: str,
        to: Sequence[str],
        subject: str,
        body: str,
        cc: Sequence[str] = (),
        bcc: Sequence[str] = (),
        html: str | None = None,
        key: str | None = None,
    ) -> Result:
        """Send one real email. With a `key`, a repeat returns the first one."""
        letter = {"to": to, "cc": cc, "bcc": bcc, "subject": subject, "body": body, "html": html}
        return self._call("email send", inbox=inbox, key=key, **letter)

    def email_reply(
        self,
        *,
        inbox: str,
        message: str,
        to: Sequence[str],
        body: str,
        cc: Sequence[str] = (),
        bcc: Sequence[str] = (),
        html: str | None = None,
        key: str | None = None,
    ) -> Result:
        """Answer an email on its thread, to the addresses named."""
        letter = {"to": to, "cc": cc, "bcc": bcc, "body": body, "html": html}
        return self._call("email reply", inbox=inbox, message=message, key=key, **letter)

    def email_abandon(
        self, *, inbox: str, write: int | None = None, key: str | None = None
    ) -> Result:
        """Give up on an email or draft whose fate is unknown."""
        return self._call("email abandon", inbox=inbox, write=write, key=key)
