"""Product tokens: the names by which robots.txt addresses crawlers (RFC 9309 §2.2.1)."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

#: Names in fallback order. A name is a product token, or several words if a header has it so.
#: A browser has no name of its own, so its whole header may follow "Mozilla".
Agent = tuple[str, ...]

# Wider than the RFC's letters, "_" and "-", for crawlers like MJ12bot and archive.org_bot.
_IS_TOKEN = re.compile(r"[A-Za-z0-9_-]+(?:\.[A-Za-z][A-Za-z0-9_-]*)*").fullmatch
_COMPATIBLE = re.compile(r"\bcompatible\b\s*[;,]?([^;,()]*)", re.IGNORECASE).search
CONTACT = re.compile(r"(?<![\w.-])(?:(?:[A-Za-z]+://|www\.)[^\s;)]*|[\w.+-]{1,64}@[\w-]+\.[\w.-]+)")
_IS_HEADER = re.compile(r"[\w.-]+(?:/| \()").match
_COMMENT = re.compile(r"\(((?:[^()]|\([^()]*\))*)\)?")
# A word with the version that a slash may give it, or else a mark that ends a name.
_WORDS = re.compile(r"([\w-]+(?:\.[\w-]+)*)(/[^\s;,]*)?|[;,|()\[\]]").findall
_IS_VERSION = re.compile(r"(?:v\.?)?\d[\d_]*(?:\..*)?|-+", re.IGNORECASE).fullmatch
_MOST_WORDS, _MOST_PARTS = 8, 64  # of a name, and of a header
_SOUNDS_LIKE_A_BOT = re.compile(r"[Bb]ot|(?i:crawl|spider|scrap)").search
# What browsers say of themselves and their platform.
_BROWSER_WORDS = re.compile(
    r"mozilla|applewebkit|khtml|like|gecko|trident|presto|version|mobile|tablet|compatible|build"
    r"|(?:headless)?chrome|chromium|crios|safari|firefox|fxios|msie|iemobile|edg(?:e|a|ios)?"
    r"|opera|op[rtx]|opios|vivaldi|brave|yowser|whale|silk|gsa|ddg|duckduckgo|electron"
    r"|(?:samsung|ya|uc|miui|huawei|qq|mqq)browser|seamonkey|waterfox|palemoon|goanna|epiphany"
    r"|windows|win64|wow64|x64|x11|linux|ubuntu|fedora|debian|macintosh|android|iphone|ipad|wv"
    r"|nt|rv|intel|mac|os|cpu|cros|x86_64|i686|.",
    re.IGNORECASE,
).fullmatch


class CheckedAgent(tuple[str, ...]):
    """An agent that was read before, which `read_agent` takes although a name is no token."""

    __slots__ = ()


@lru_cache(maxsize=256)
def agent_in(user_agent: str, *, exact: bool = False) -> Agent:
    """Return the names in a User-Agent header, the sender's own first. With none, `*` applies.

    With `exact`, a browser's header is kept too, for a group that quotes it.
    """
    if is_token(user_agent):
        return (user_agent,)
    with suppress(UnicodeError):  # a header's octets arrive as Latin-1
        user_agent = user_agent.encode("latin-1").decode()
    text = CONTACT.sub(";", user_agent)
    names = [name for name, _ in _names(_COMMENT.sub(";", text))]
    compatible = _COMPATIBLE(text)
    own = [name for name, _ in _names(compatible[1])][:1] if compatible else []
    own = [name for name in (*own, *names[:1]) if not is_browser(name)]
    others = [name for name in names if not is_browser(name) and not _IS_VERSION(name)]
    for number, comment in enumerate(_COMMENT.findall(text)):
        # The first comment is the platform's, where a bare word may be a model of phone.
        may_be_bare = not own and (number > 0 or text != user_agent)
        others += _names_in_comment(comment, may_be_bare)
    others.sort(key=lambda name: not _SOUNDS_LIKE_A_BOT(name))
    if own or others or not names:
        return tuple(dict.fromkeys(own + others))
    return (names[0], user_agent.strip()) if exact and "/" in user_agent else (names[0],)


def _names(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each run of words, and whether a slash and a version follow it."""
    words: list[str] = []
    for number, (word, version) in enumerate([*_WORDS(text)[:_MOST_PARTS], ("", "")]):
        # A first word is a name even if it is a number, as in "360 Spider".
        ends = not word or not word.strip("-") or (number > 0 and _IS_VERSION(word))
        if not ends and (words or word.lower() not in ("like", "compatible")):
            words.append(word)
        if words and (ends or version):
            yield " ".join(words), bool(version)
            words = []


def _names_in_comment(comment: str, may_be_bare: bool) -> Iterator[str]:
    for name, has_version in _names(comment):
        platform = any(map(_BROWSER_WORDS, name.split())) or _IS_VERSION(name)
        if _SOUNDS_LIKE_A_BOT(name) or ((has_version or may_be_bare) and not platform):
            yield name


def is_browser(name: str) -> bool:
    return len(name) > 1 and all(map(_BROWSER_WORDS, name.split()))


def key_of(name: str) -> str:
    """Return the form in which names are compared."""
    return name.lower().replace(".", " ")


@lru_cache(maxsize=256)
def keys_of(agent: Agent) -> tuple[str, ...]:
    """Return the names that address an agent, best first: each name, then each run of its words."""
    keys = []
    for words in (key_of(name).split() for name in agent if "/" not in name):
        keys.append(" ".join(words))
        del words[_MOST_WORDS:]
        for size in range(len(words), 0, -1):
            keys += (" ".join(words[at : at + size]) for at in range(len(words) - size + 1))
    return tuple(dict.fromkeys(keys))


def is_token(value: object) -> bool:
    return isinstance(value, str) and bool(_IS_TOKEN(value))


def read_agent(value: object, name: str, *, or_header: bool = False) -> Agent:
    """Read a token or a list of them. From the command line, a list is JSON or has commas.

    With `or_header`, any text is taken, as Scrapy takes it. The agent may then be empty.
    """
    if isinstance(value, CheckedAgent):
        return tuple(value)
    if or_header and isinstance(value, bytes):
        value = value.decode("latin-1")
    tokens = value
    if isinstance(value, str):
        if or_header and _IS_HEADER(value):
            return agent_in(value, exact=True)
        try:
            tokens = json.loads(value) if value.startswith("[") else value.split(",")
        except (ValueError, RecursionError):
            tokens = None
    if isinstance(tokens, (list, tuple)) and tokens:
        agent = tuple(token.strip() if isinstance(token, str) else token for token in tokens)
        if all(map(is_token, agent)):
            return agent
    if or_header and isinstance(value, str):
        return agent_in(value, exact=True)
    raise ValueError(
        f"{name} is {value!r}; expected a product token such as 'ExampleBot' "
        "(letters, digits, '_' and '-'), or a list of them"
    )
