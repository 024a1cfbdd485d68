"""Keeping passwords and keys out of all that we write."""

from __future__ import annotations

import platform
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import blake2s
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

from .text import without_passwords

_MASK = re.compile(r"MASKED-[0-9a-f]{16}")
#: A value of this length is taken to be random, and so beyond guessing.
_LONG = 20
_MOST_STAND_INS = 64

# A URL inside a URL has its delimiters escaped, once for each level. "*" is for patterns.
_ESCAPE = "%(?:25){0,4}"
# A name may have any character but a delimiter, as in "$$app_token" and "auth:key".
_NAME = rf'(?:[^?&;#*=/%"<>\s]|{_ESCAPE}(?!2[356F]|3[BDF])[0-9A-F]{{2}}){{1,80}}'
_PARAMETER = re.compile(
    rf"([?&;#*=]|{_ESCAPE}(?:3[FBD]|2[36]))(?=({_NAME})(=|{_ESCAPE}3D))", re.IGNORECASE
)
_NESTED_USERINFO = re.compile(
    rf"(({_ESCAPE})2F\2(?:2F))(?:(?!\2(?:2F|3F|26))[^/?#&\s]){{1,500}}\2(?:40)", re.IGNORECASE
)
_ESCAPED = re.compile(rf"{_ESCAPE}([0-9A-Fa-f]{{2}})")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])").findall
_VERSION = re.compile(r"[_.-]?[vV]\d+$")
# These are too short to count as the end of a longer word, so they must stand alone.
_SECRET_WORDS = re.compile(
    r"(?:api)?sign?|pw|psw|sid|sess|sas|ak|tkn?|otp|pin|mac|ticket|appid|hdnts|hdnea"
).fullmatch
_SECRET_ENDINGS = re.compile(
    r"(?:key|token|secret|auth|pass|passw(?:or)?d|passphrase|passcode|pwd|signature|credential|jwt"
    r"|hmac|bearer|authori[sz]ation|assertion|verifier|samlresponse|session|sess(?:ion)?id"
    r"|accessid|keypairid|(?:auth|access)code)(?:s|id|value|hash)?$"
).search
_ORDINARY_WORDS = re.compile(
    r"(?:(?:mon|don|tur|turn|hoc|joc|whis|hot)keys?|(?:by|com|encom|over|under|sur|tres)pass)"
).fullmatch
_NAMES_A_PASSWORD = re.compile(r"pass|pw|psw", re.IGNORECASE).search


def masked(text: str) -> str:
    """Remove the userinfo of every URL in `text`, and mask each value that looks like a key.

    Equal values get equal masks, and different ones different masks. A mask is not masked again.
    """
    if not may_hold_secret(text):
        return text
    text = without_passwords(text)
    if "%" in text:
        text = _NESTED_USERINFO.sub(r"\1", text)
    pieces: list[str] = []
    done = 0
    for name, start, end in _secrets(text):
        pieces += text[done:start], _mask(name, text[start:end])
        done = end
    return "".join(pieces) + text[done:]


def masked_data(data: Any) -> Any:
    """Mask every string among the values of JSON-like `data`."""
    if isinstance(data, str):
        return masked(data)
    if isinstance(data, Mapping):
        return {name: masked_data(value) for name, value in data.items()}
    return list(map(masked_data, data)) if isinstance(data, (list, tuple)) else data


def may_hold_secret(text: str) -> bool:
    return "=" in text or "%" in text or "@" in text


def names_a_secret(text: str) -> bool:
    """Return whether a word of `text`, such as a form or a JSON body, is the name of a key."""
    return any(map(_is_secret, re.findall(r"\w{1,80}", _unescaped(text))))


def private_hash(octets: bytes) -> str:
    """Return 16 hex digits that only this machine can compute, so no guess can be confirmed."""
    return blake2s(octets, digest_size=8, key=machine_key(), person=b"rfc9309").hexdigest()


def secret_values(text: str) -> dict[str, dict[str, list[str]]]:
    """Return what `text` gives to parameters that are masked: by name, and then by mask."""
    values: dict[str, dict[str, list[str]]] = {}
    for name, start, end in _secrets(text):
        value = text[start:end]
        # A logged override has the mask itself, where robots.txt has the value.
        forms = values.setdefault(name, {}).setdefault(_mask(name, value), [])
        if value not in forms:
            forms.append(value)
    return values


def stand_ins(url: str, named: Mapping[str, Mapping[str, list[str]]]) -> list[str]:
    """Return URLs to judge in place of a masked one, given the `secret_values` of the rules.

    A mask stands for the named value that has that mask. Failing that, the real value may begin
    like any of those named, or like none. The mask's own characters must match no rule.
    """
    if "MASKED-" not in url:
        return [url]
    choices: list[list[str]] = []
    done = 0
    for name, start, end in _secrets(url):
        if _MASK.fullmatch(mask := url[start:end]):
            values = named.get(name, {})
            options = values.get(mask) or ["~", *chain(*values.values())]
            choices += [url[done:start]], options
            done = end
    return ["".join(each) + url[done:] for each in islice(product(*choices), _MOST_STAND_INS)]


def _secrets(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield the name of each parameter that looks like a key, and the span of its value."""
    position = 0
    while found := _PARAMETER.search(text, position):
        position, (delimiter, name, equals) = found.end(), found.groups()
        if _is_secret(name) or name.lower() == "code":
            start = found.end(3)
            after = _end_of_value(equals[:-2], delimiter == ";").search(text, start)
            end = after.start() if after else len(text)
            # The punctuation of a sentence or of a pattern is no part of the value.
            value = text[start:end].rstrip(".,:;)]}'*$")
            # "code" is a key to OAuth and to Azure, and a country or a product to others.
            if value and (name.lower() != "code" or len(value) >= _LONG):
                yield name, start, start + len(value)
                position = end


@cache
def _end_of_value(escape: str, in_path: bool) -> re.Pattern[str]:
    """`escape` is "%" in a URL that is inside another, "%25" a level deeper, and else empty."""
    ends = [r'[&#\s"<>]', r";(?=[\w.-]{1,80}=[^=&])"]
    if escape:
        ends.append(rf"%(?:25){{0,{len(escape) // 2}}}2[36]")
    if in_path:
        ends.append(r"\?")
    return re.compile("|".join(ends))


@lru_cache(maxsize=4096)
def _is_secret(name: str) -> bool:
    words = [word.lower() for word in _WORDS(_VERSION.sub("", _unescaped(name)))]
    if not words or _ORDINARY_WORDS(words[-1]):
        return False
    whole = "".join(words)
    return bool(_SECRET_WORDS(whole) or _SECRET_WORDS(words[-1]) or _SECRET_ENDINGS(whole))


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text)


def _mask(name: str, value: str) -> str:
    if _MASK.fullmatch(value):
        return value
    octets = value.encode(errors="backslashreplace")
    if len(_unescaped(value)) < _LONG or _NAMES_A_PASSWORD(name):
        return "MASKED-" + private_hash(octets)
    return "MASKED-" + blake2s(octets, digest_size=8, person=b"rfc9309").hexdigest()


@cache
def machine_key() -> bytes:
    """Return what the workers and runs of one machine share, and a reader of their logs lacks."""
    identity = ""
    with suppress(OSError, ValueError):
        identity = Path("/etc/machine-id").read_text("ascii").strip()
    # Without a hardware address either, getnode() is random. A host name alone could be guessed.
    identity = identity or str(uuid.getnode())
    return blake2s(ascii((identity, platform.node())).encode()).digest()
