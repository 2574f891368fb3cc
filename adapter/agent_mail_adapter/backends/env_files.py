"""A server's `.env` file."""

import io

TOKEN = "HTTP_BEARER_TOKEN"
_MOST_CHARACTERS = 1 << 20


def text_of(path: str, errors: str = "strict") -> str:
    with open(path, encoding="utf-8-sig", errors=errors) as file:
        return file.read(_MOST_CHARACTERS)


def settings_in(text: str) -> dict[str, str]:
    if "=" not in text:
        return {}
    from dotenv.parser import parse_stream

    lines = parse_stream(io.StringIO(text))
    return {line.key: line.value for line in lines if line.key and line.value is not None}
