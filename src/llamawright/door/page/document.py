"""The page as one document, with a policy that lets it run and fetch nothing else."""

import base64
import hashlib
from html import escape
from importlib.resources import files
from string import Template

from aiohttp import web


def _read(*names: str) -> str:
    return "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in names)


def _hash_of(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


PAGE = Template(_read("page.html"))
STYLE = _read("page.css")
SCRIPT = _read("common.js", "chat.js", "status.js")
POLICY = (
    "default-src 'none'",
    f"script-src {_hash_of(SCRIPT)}",
    f"style-src {_hash_of(STYLE)}",
    "connect-src 'self'",
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",  # or another site could trick its owner into a click
    "require-trusted-types-for 'script'",  # so no string can become markup
)


def response(host: str) -> web.Response:
    text = PAGE.substitute(host=escape(host), style=STYLE, script=SCRIPT)
    headers = {"Content-Security-Policy": "; ".join(POLICY)}
    return web.Response(text=text, content_type="text/html", headers=headers)
