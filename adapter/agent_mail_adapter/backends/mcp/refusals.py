"""What a server's error means. Most have no code for it, so this reads their words."""

import json
import re
from contextlib import suppress

from agent_mail_adapter.backends.protocol import Rejected

_URI = re.compile(r"resource://\S*")
_NO_SUCH_THING = re.compile(
    r"unknown (resource|(extended )?tool|method)|(method|resource|tool)( '?\S+'?)? not found", re.I
)
_METHOD_NOT_FOUND = -32601


class ServerError(Rejected):
    def __init__(self, words: str, number: object = None) -> None:
        super().__init__("server_error", f"The server said: {words}")
        self._words, self._number = _URI.sub("", words), number

    def says(self, pattern: str) -> bool:
        """A resource's address, which errors often repeat, does not count."""
        return re.search(pattern, self._words, re.IGNORECASE) is not None

    @property
    def is_unknown_request(self) -> bool:
        """The tool, resource or method does not exist, which says nothing of the mailbox."""
        is_about_data = self.says(r"\b(project|agent|message|product)\b.*not found")
        is_worded_so = bool(_NO_SUCH_THING.search(self._words)) and not is_about_data
        return self._number == _METHOD_NOT_FOUND or is_worded_so

    def lacks(self, subject: str) -> bool:
        """Whether it says that this project, message or product does not exist."""
        return self.says(rf"\b{subject}\b.*(not found|does not exist)|(unknown|no such) {subject}")


def in_words(text: str) -> str:
    """Some servers wrap a tool's error in JSON."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        error = json.loads(text)["error"]
        return f"{error['message']} ({error['type']})"
    return text


def token_needed(agent: str, error: ServerError, *, presented: bool) -> Rejected:
    state = "this host's is not accepted" if presented else "this host has none"
    return Rejected(
        "agent_token_needed",
        f"The server wants {agent}'s token, and {state}; hand it over with `ama agent-token "
        f"--agent {agent} --token-env VAR`. {error.summary}",
    )
