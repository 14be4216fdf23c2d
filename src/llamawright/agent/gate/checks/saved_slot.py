"""The check that a slot which was saved and restored answers as a fresh one does."""

import random
import secrets
from contextlib import suppress
from pathlib import Path

from ...measure import texts
from .check import RIGHT, Result, quoted
from .client import CheckClient

WORDS = 30
TOKENS = 8
SLOT = 0
LARGEST_SHARE_READ = 0.6
OPENING = "21, 22, 23,"
MORE = " 24, 25, 26,"


def answers_as_a_fresh_one(folder: Path, check_client: CheckClient) -> Result:
    """`folder` is where the server saves its slots."""
    name = f"check-{secrets.token_hex(4)}"
    try:
        return _compare(check_client, name)
    finally:
        with suppress(OSError):
            for path in folder.glob(f"{name}*"):
                path.unlink()


def _compare(check_client: CheckClient, file: str) -> Result:
    client = check_client.client
    request = f"Note {random.randrange(10**6)}: {texts.filler(WORDS)}.\nCount to 999."
    check_client.require_time(2 * check_client.tokens_in(request), 2 * TOKENS)

    def go_on(opening: str, tokens: int, cached: bool) -> tuple[str, int]:
        prompt = check_client.framed(request, opening)
        answer = client.complete(prompt, tokens, cached, id_slot=SLOT)
        return str(answer["content"]), int(answer["timings"]["prompt_n"])

    fresh, whole = go_on(OPENING + MORE, TOKENS, cached=False)
    go_on(OPENING, 1, cached=True)
    for action in ("save", "erase", "restore"):
        client.act_on_a_slot(SLOT, action, file)
    restored, read = go_on(OPENING + MORE, TOKENS, cached=True)
    if restored != fresh:
        # Smaller batches round differently, which can sway a weak model with no file involved.
        go_on(OPENING, 1, cached=False)
        if restored != go_on(OPENING + MORE, TOKENS, cached=True)[0]:
            fault = f"a restored slot answered {quoted(restored)}, and a fresh one {quoted(fresh)}"
            return Result("wrong", fault)
    if read > LARGEST_SHARE_READ * whole:
        return Result("absent", f"after a restore it read {read} of {whole} tokens again")
    return RIGHT
