"""Keeping clients' text out of an engine's logs, which no flag of either engine does."""

import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from . import orphans

LEFT_OUT = b" [left out, since it may quote a client]\n"
SECOND_LOG = "llama.log"  # ik_llama.cpp's, in its working folder, with words of answers
# An error's first words tell its cause. What follows a colon or a quote may be the request's.
CAUSE = r"""(?:\{"error":\{"code":\d+,"message":")?(?:\[json\S+\] )?[\w .,()/-]*"""
BEFORE_A_QUOTATION = (
    r"^(?:cache |prompt):",  # ik_llama.cpp, whenever a prompt differs from the one before
    rf"""^ ?(?:WARN|ERR) \[.*? \|(?: \w+="?-?\d+\b"?)*(?: error="{CAUSE})?""",  # then any fields
    r"\bparams=(?=\{[^}])",  # of a URL
    rf"(?:got (?:another )?exception|task id = \d+, error): {CAUSE}",
    r"Failed to parse input at pos",
    r"after accepting piece",
    r"unparsed \S+ output:",
    r"Tool call mismatch:",
    r"Skipping tool without function:",
    r"anthropic string not as expected:",
    r"=== (?:past|new ) message:",
    r"(?:downloading|loading) image from",
    r"error parsing grammar:",
    r"grammar sampler for grammar:",
    r"JSON schema conversion was incomplete:",
    r"Resampling because token",
)
# A quotation may have many lines. It has ended once the engine begins a message, or crashes.
STARTS_OF_MESSAGES = (
    r"\d+\.\d\d\.\d{3}\.\d{3} [DIWE] ",
    r" ?(?:INFO|WARN|ERR|VERB) \[[ \w()]{24,}\] ",
    r'\{"tid":"',
    r"(?:srv |slot) +[\w()]+: ",
    r"\S+:\d+: (?:GGML_ASSERT|fatal error|\w+ error$)",
    r"terminate called ",
)


def keep_text_out() -> None:
    """From now on, this process and the engine that it becomes write through a filter."""
    with suppress(OSError):  # if the folder is read-only, that log goes through the filter too
        if not Path(SECOND_LOG).is_symlink():
            Path(SECOND_LOG).unlink(missing_ok=True)
            Path(SECOND_LOG).symlink_to(os.devnull)
    reading, writing = os.pipe()
    orphans.start(_relay, streams=(reading, sys.stderr.fileno()))
    for stream in (sys.stdout, sys.stderr):
        os.dup2(writing, stream.fileno())
    os.close(reading)
    os.close(writing)


def without_quotations(lines: Iterable[bytes]) -> Iterator[bytes]:
    quotes = re.compile("|".join(BEFORE_A_QUOTATION).encode())
    starts = re.compile("|".join(STARTS_OF_MESSAGES).encode())
    is_quoting = False
    for line in lines:
        if is_quoting and not starts.match(line):
            continue
        found = quotes.search(line)
        is_quoting = found is not None
        is_cut = found and line[found.end() :].strip()
        yield line[: found.end()] + LEFT_OUT if found and is_cut else line


def _relay() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it ends after the server's last words
    for line in without_quotations(sys.stdin.buffer):
        with suppress(OSError):  # a full disk must not stop the server
            os.write(1, line)
