"""The whole ClassAd language, through `classad2`."""

import os
import re


def evaluate_new(ad: bytes, *names: str) -> list[object]:
    """The values of attributes in one bracketed ad, with None for undefined. Raises ValueError."""
    import classad2

    # classad2 takes only text, and can crash on the surrogates that stand for other bytes.
    escaped = re.sub(rb"[\x80-\xff]", lambda byte: b"\\%03o" % ord(byte[0]), ad)
    try:
        parsed = classad2.ClassAd(escaped.decode())
    except classad2.ClassAdException as error:
        raise ValueError(error) from None
    return [_evaluate(parsed, name, "utf-8") for name in names]


def evaluate_old(ad: bytes, name: str) -> object:
    """The same for an ad with one attribute a line. That format has no escapes, so bytes go as Latin-1."""
    import classad2

    for parsed in classad2.parseAds(ad.decode("latin-1"), classad2.ParserType.Old):
        if name.lower() in map(str.lower, parsed):  # a line that cannot be parsed is dropped in silence
            return _evaluate(parsed, name, "latin-1")
    raise ValueError(name)


def _evaluate(ad: object, name: str, encoding: str) -> object:
    import classad2

    try:
        value = classad2.ClassAd.eval(ad, name)
    except KeyError:
        return None
    except UnicodeDecodeError as error:
        return os.fsdecode(error.object)
    except classad2.ClassAdException as error:
        raise ValueError(error) from None
    if value is classad2.Value.Error:
        raise ValueError(name)
    if value is classad2.Value.Undefined:
        return None
    return os.fsdecode(value.encode(encoding)) if isinstance(value, str) else value
