"""JSON without the `json` package, whose imports would take nearly half of each run."""

import _json


class _Options:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


def loads(text):
    return _json.make_scanner(_Options)(text, 0)[0]


def dumps(value):
    quote = _json.encode_basestring_ascii
    return "".join(
        _json.make_encoder(None, None, quote, None, ":", ",", False, False, True)(value, 0)
    )
