"""What it takes to reach a server: its address, its bearer token, and its `.env` file."""

import io
import ipaddress
import os
import re
from urllib.parse import urlsplit

from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.state.bindings import Binding

TOKEN_SETTING = "HTTP_BEARER_TOKEN"
_TOKEN = r"[ -~]+"
_TOKEN_ALONE = r"(?!#|[A-Z_]+=[^=])[!-~]+"  # Not a comment, nor some other setting.
_MOST_CHARACTERS = 1 << 20


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def port_of(url: str) -> int:
    parts = urlsplit(url)
    return parts.port or (443 if parts.scheme == "https" else 80)


def env_file_text(path: str, errors: str = "strict") -> str:
    with open(path, encoding="utf-8-sig", errors=errors) as file:
        return file.read(_MOST_CHARACTERS)


def settings_in(text: str) -> dict[str, str]:
    if "=" not in text:
        return {}
    from dotenv.parser import parse_stream

    lines = parse_stream(io.StringIO(text))
    return {line.key: line.value for line in lines if line.key and line.value is not None}


def token_in(variable: str) -> str:
    """Read a token from an environment variable."""
    token = os.environ.get(variable, "").strip()
    if not re.fullmatch(_TOKEN, token):
        # The name is not repeated: a user may have given the token itself in its place.
        state = "holds characters that no token has" if token else "is not set"
        raise refused("no_token", f"The variable named by --token-env {state}.")
    return token


def token_saved_in(path: str) -> str:
    """Read a token from a file that holds it alone, or is a server's `.env`."""
    try:
        text = env_file_text(path)
    except (OSError, UnicodeError) as error:
        # The path is not repeated, for the same reason.
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise refused(
            "no_token", f"The file named by --token-file cannot be read: {cause}."
        ) from None
    token = settings_in(text).get(TOKEN_SETTING, "").strip()
    if not token and re.fullmatch(_TOKEN_ALONE, text.strip()) and TOKEN_SETTING not in text:
        token = text.strip()
    if not re.fullmatch(_TOKEN, token):
        raise refused("no_token", f"{path} holds neither a token alone nor {TOKEN_SETTING}.")
    return token


def token_source(binding: Binding) -> str | None:
    """Name where the token is read: the variable if it is set, and otherwise the file."""
    is_set = os.environ.get(binding.token_env or "", "").strip()
    return binding.token_env if is_set else binding.token_file or binding.token_env


def bearer_token(binding: Binding) -> str | None:
    """Read the binding's token, unless it would travel in clear text."""
    if not (source := token_source(binding)):
        return None
    url = binding.url or ""
    if url.startswith("http:") and not is_loopback(url) and not binding.allow_plain_token:
        raise refused(
            "plain_text_token",
            f"The token would travel to {url} in clear text; use https, or bind with "
            "--allow-plain-token.",
        )
    return token_in(source) if source == binding.token_env else token_saved_in(source)
