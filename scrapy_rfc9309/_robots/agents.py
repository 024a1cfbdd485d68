"""Product tokens: the names by which robots.txt addresses crawlers (RFC 9309 §2.2.1)."""

from __future__ import annotations

import json
import re
from functools import lru_cache

#: Product tokens in fallback order.
Agent = tuple[str, ...]

# Wider than the RFC's letters, "_" and "-", for crawlers like MJ12bot and archive.org_bot.
TOKEN = r"[A-Za-z0-9_-]+(?:\.[A-Za-z][A-Za-z0-9_-]*)*"
_IS_TOKEN = re.compile(TOKEN).fullmatch
_FIRST = re.compile(rf"\s*({TOKEN})(?![\w:@-])").match
_COMPATIBLE = re.compile(rf"\bcompatible\s*;\s*({TOKEN})(?![\w:@-])", re.IGNORECASE).search
_CONTACT = re.compile(r"(?<![^\s;()])\+?(?:[A-Za-z]+://|www\.)[^\s;)]*")
_IS_HEADER = re.compile(rf"{TOKEN}(?:/| \()").match
_COMMENT = re.compile(r"\(([^()]*)\)")
_PRODUCTS = re.compile(rf"(?<![^\s;,])\+?({TOKEN})(?![^\s;,/])").findall
_WORDS = re.compile(rf"""(?<![^\s;,\["'])({TOKEN})""").findall
_ITEM = re.compile(rf"({TOKEN})(?:(/)\S*| v?\d[\d.]*)?").fullmatch
_IS_VERSION = re.compile(r"v?\d+(?:\..*)?|-+").fullmatch
_SOUNDS_LIKE_A_BOT = re.compile(r"[Bb]ot|(?i:crawl|spider|scrap)").search
# What browsers say of themselves and their platform.
_BROWSER_WORDS = re.compile(
    r"mozilla|applewebkit|khtml|like|gecko|trident|presto|version|mobile|tablet|compatible|build"
    r"|(?:headless)?chrome|chromium|crios|safari|firefox|fxios|msie|iemobile|edg(?:e|a|ios)?"
    r"|opera|op[rtx]|opios|vivaldi|brave|yowser|whale|silk|gsa|ddg|duckduckgo|electron"
    r"|(?:samsung|ya|uc|miui|huawei|qq|mqq)browser|seamonkey|waterfox|palemoon|goanna|epiphany"
    r"|windows|win64|wow64|x64|x11|linux|ubuntu|fedora|debian|macintosh|android|iphone|ipad|wv|.",
    re.IGNORECASE,
).fullmatch


@lru_cache(maxsize=256)
def agent_in(user_agent: str) -> Agent:
    """Return the tokens that name the sender of a User-Agent header. With none, `*` applies."""
    words = _CONTACT.sub("", user_agent)
    found = _COMPATIBLE(words) or _FIRST(words)
    if not found:
        return ()
    if _BROWSER_WORDS(found[1]) and len(found[1]) > 1:
        return _besides_the_browser(words, has_contact=words != user_agent) or (found[1],)
    return (found[1],)


def _besides_the_browser(words: str, *, has_contact: bool) -> Agent:
    names = _PRODUCTS(_COMMENT.sub(" ", words))
    for number, comment in enumerate(_COMMENT.findall(words)):
        for item in filter(None, (_ITEM(each.strip()) for each in re.split("[;,]", comment))):
            # The first comment is the platform's, where a bare word may be a model of phone.
            if number or item[2] or has_contact or _SOUNDS_LIKE_A_BOT(item[1]):
                names.append(item[1])
    names = [name for name in names if not _BROWSER_WORDS(name) and not _IS_VERSION(name)]
    return tuple(sorted(dict.fromkeys(names), key=lambda name: not _SOUNDS_LIKE_A_BOT(name)))


def is_token(value: object) -> bool:
    return isinstance(value, str) and bool(_IS_TOKEN(value))


def read_agent(value: object, name: str, *, or_header: bool = False) -> Agent:
    """Read a token or a list of them. From the command line, a list is JSON or has commas.

    With `or_header`, any text is taken, as Scrapy takes it. The agent may then be empty.
    """
    if or_header and isinstance(value, bytes):
        value = value.decode("latin-1")
    tokens = value
    if isinstance(value, str):
        if or_header and _IS_HEADER(value):
            return agent_in(value)
        try:
            tokens = json.loads(value) if value.startswith("[") else value.split(",")
        except (ValueError, RecursionError):
            tokens = None
    if isinstance(tokens, (list, tuple)) and tokens:
        agent = tuple(token.strip() if isinstance(token, str) else token for token in tokens)
        if all(map(is_token, agent)):
            return agent
    if or_header and isinstance(value, str):
        # Scrapy obeys a group that names any word of such a text.
        words = _WORDS(_COMMENT.sub(" ", _CONTACT.sub("", value)))
        others = (word for word in words if not _IS_VERSION(word))
        return tuple(dict.fromkeys([*agent_in(value), *others]))
    raise ValueError(
        f"{name} is {value!r}; expected a product token such as 'ExampleBot' "
        "(letters, digits, '_' and '-'), or a list of them"
    )
