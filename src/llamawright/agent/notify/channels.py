"""The stored notifiers, and the form in which each kind takes a message."""

import base64
import html
import json
import re
from dataclasses import replace
from urllib.parse import urlsplit, urlunsplit

from ..errors import Failure
from ..spec.request import Notifier, parse_notifiers
from ..store import stored
from ..store.layout import Layout
from . import delivery
from .messages import Message

PLAIN_TEXT = {"Content-Type": "text/plain; charset=utf-8"}
JSON = {"Content-Type": "application/json"}
CUT = " [...] "

# Known by the path, since both have several domains, and people put relays before them.
DISCORD_PATH = re.compile(r"(/api(?:/v\d+)?/webhooks/\d{15,}/[\w-]+)(?:/slack)?/?")
SLACK_PATH = re.compile(r"/services/T[A-Z0-9]+/B[A-Z0-9]+/\w+/?")

# In bytes, which are never fewer than characters, however a service counts those.
LONGEST_TITLE = 250
LONGEST_FOR_DISCORD = 2000
LONGEST_FOR_SLACK = 3900  # it splits a message at 4000
LONGEST_FOR_NTFY = 3500  # past 4096 it makes an attachment, and phones get less

DISCORD_AGENT = {"User-Agent": "DiscordBot (llamawright, 1)"}  # the form that it asks for
DISCORD_MARKUP = re.compile(r"[\\*_~`|<>\[\]]")
SUPPRESS_EMBEDS = 1 << 2
ZERO_WIDTH_SPACE = "\u200b"


def stored_notifiers(layout: Layout) -> tuple[Notifier, ...]:
    try:
        if not stored.exists(layout.notifiers):
            return ()
        return stored.load(layout.notifiers, parse_notifiers)
    except (OSError, stored.Damaged) as error:
        cause = f"{layout.notifiers} cannot be read ({type(error).__name__})."
        raise Failure(cause, "Run `llamawright provision`, which stores it again.") from None


def kind_of(notifier: Notifier) -> str:
    """Return its kind or, for a webhook whose URL is Discord's or Slack's, that service."""
    if notifier.kind != "webhook":
        return notifier.kind
    path = re.sub(r"^\w+://[^/]*|[?#].*", "", notifier.url)
    if DISCORD_PATH.fullmatch(path):
        return "discord"
    return "slack" if SLACK_PATH.fullmatch(path) else "webhook"


def send(notifier: Notifier, message: Message) -> None:
    """Send it, or raise `Undelivered`."""
    match kind_of(notifier):
        case "command":
            delivery.run(notifier.command, message.whole)
        case "ping":
            ping(notifier, message.is_good, message.whole)
        case "ntfy":
            _to_ntfy(notifier, message)
        case "discord":
            _to_discord(notifier, message)
        case "slack":
            _to_slack(notifier, message)
        case "webhook":
            _to_webhook(notifier, message)
        case _:
            raise delivery.Undelivered("this release lacks that type", "Upgrade llamawright.")


def ping(notifier: Notifier, is_good: bool, text: str) -> None:
    address, mark, query = notifier.url.partition("#")[0].partition("?")
    url = notifier.url if is_good else f"{address.rstrip('/')}/fail{mark}{query}"
    delivery.post(url, notifier.token, text, PLAIN_TEXT)


def _to_webhook(notifier: Notifier, message: Message) -> None:
    body = {
        "host": message.host,
        "verdict": message.verdict,
        "text": message.whole,
        "run": message.run,
    }
    delivery.post(notifier.url, notifier.token, json.dumps(body), JSON)


def _to_ntfy(notifier: Notifier, message: Message) -> None:
    headers = {
        "Title": _as_header(_short_title(message)),
        "Priority": "low" if message.is_good else "high",
        "Tags": "white_check_mark" if message.is_good else "warning",
    }
    # With no text, it would say "triggered".
    text = _shortened(message.text or message.title, LONGEST_FOR_NTFY)
    delivery.post(notifier.url, notifier.token, text, PLAIN_TEXT | headers)


def _as_header(text: str) -> str:
    """Encode text by RFC 2047, unless a header can hold it as it is."""
    if text.isascii() and text.isprintable() and "=?" not in text:
        return text
    return f"=?UTF-8?B?{base64.b64encode(text.encode()).decode()}?="


def _to_discord(notifier: Notifier, message: Message) -> None:
    body = {
        "content": _discord_content(message),
        "allowed_mentions": {"parse": []},
        "flags": SUPPRESS_EMBEDS,
    }
    url = _discord_url(notifier.url)
    delivery.post(url, notifier.token, json.dumps(body), JSON | DISCORD_AGENT)


def _discord_content(message: Message) -> str:
    """Put the title in bold, and the text in a code block, where nothing is markup."""
    title = DISCORD_MARKUP.sub(r"\\\g<0>", _short_title(message))
    if not message.text:
        return f"**{title}**"
    before = f"**{title}**\n```\n"
    after = "\n```"
    text = re.sub("`(?=`)", f"`{ZERO_WIDTH_SPACE}", message.text)  # so that none ends the block
    room = LONGEST_FOR_DISCORD - len(before.encode()) - len(after)
    return before + _shortened(text, room) + after


def _discord_url(url: str) -> str:
    """Name its own API, not its copy of Slack's. Without `wait`, a lost message is no error."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url  # which `post` reports
    known = DISCORD_PATH.fullmatch(parts.path)
    pairs = [pair for pair in parts.query.split("&") if pair and not pair.startswith("wait=")]
    query = "&".join([*pairs, "wait=true"])
    return urlunsplit(parts._replace(path=known[1] if known else parts.path, query=query))


def _to_slack(notifier: Notifier, message: Message) -> None:
    text = _shortened(replace(message, title=_short_title(message)).whole, LONGEST_FOR_SLACK)
    body = {
        "text": html.escape(text, quote=False),  # only & < and >, which make its mentions
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }
    delivery.post(notifier.url, notifier.token, json.dumps(body), JSON)


def _short_title(message: Message) -> str:
    return _shortened(" ".join(message.title.split()), LONGEST_TITLE)


def _shortened(text: str, most_bytes: int) -> str:
    """Cut out the middle, since the cause comes first, and a log's last lines and the fix last."""
    encoded = text.encode()
    if len(encoded) <= most_bytes:
        return text
    half = (most_bytes - len(CUT)) // 2
    return encoded[:half].decode(errors="ignore") + CUT + encoded[-half:].decode(errors="ignore")
