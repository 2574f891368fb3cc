"""Opens the email service. Its address and API key come from the environment, never from a
request, so that no caller can have the key sent elsewhere."""

import os
import re
from contextlib import closing, suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from agent_mail_adapter.backends.access import is_loopback, port_of
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.outcome import refused

if TYPE_CHECKING:
    from agent_mail_adapter.hosted_email.sdk import Service

KEY_VARIABLE = "AGENTMAIL_API_KEY"
URL_VARIABLE = "AMA_EMAIL_URL"
DEFAULT_URL = "https://api.agentmail.to"


def base_url() -> str:
    """Return the service's address in one spelling, since send keys belong to it."""
    url = os.environ.get(URL_VARIABLE, "").strip() or DEFAULT_URL
    with suppress(ValueError):
        parts = urlsplit(url)
        is_private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))
        if is_private and parts.hostname and port_of(url) and not re.search(r"[^!-~]|[@?#]", url):
            host = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
            return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
    raise refused(
        "bad_email_url",
        f"${URL_VARIABLE} must be an https address, or an http one on loopback, with no login or "
        "query; nothing was sent.",
    )


def open_service(call: Call) -> "Service":
    try:
        from agent_mail_adapter.hosted_email.sdk import Service
    except ImportError:
        raise refused(
            "missing_extra",
            "Hosted email needs the `email` extra (the `agentmail` package); in the adapter's "
            "checkout, run `pip install '.[email]'`.",
        ) from None
    url, key = base_url(), os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch("[!-~]+", key):
        fault = "has characters that no API key has" if key else "is not set"
        raise refused("no_api_key", f"${KEY_VARIABLE} {fault}; put your agentmail.to key there.")
    return call.cleanup.enter_context(closing(Service(url, key, call.deadline)))
