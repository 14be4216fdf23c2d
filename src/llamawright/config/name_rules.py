"""The rules for a server's `names`."""

import re
from typing import Any

from llamawright.agent.spec import SAMPLING
from llamawright.agent.spec.door_spec import MODEL_NAME, loosely
from llamawright.config.document import Document, Where
from llamawright.config.door import DoorBlock
from llamawright.config.host_file import HostFile
from llamawright.config.reader import SETTING_OF

OF_THE_REQUEST = ("model", "messages", "prompt", "input", "stream", "stream_options", "id_slot")
# The engines pass over a field that they do not know, and one of the wrong type.
SPELLINGS = {"num_predict": "max_tokens", "num_keep": "n_keep", "temp": "temperature"}
OF_THE_SERVER = ("num_ctx", "num_batch", "num_gpu", "num_thread", "use_mmap", "keep_alive")
NUMBERS = (*SAMPLING, "max_tokens", "seed", "frequency_penalty", "repeat_last_n", "typical_p")


def check_names(host: HostFile, door: DoorBlock, document: Document) -> None:
    taken = {name: [name, *remote.aliases] for name, remote in door.remotes.items()}
    for name, server in host.servers.items():
        taken[name] = [name, server.alias or name, *server.aliases, *server.names]
    for owner, server in host.servers.items():
        for name, preset in server.names.items():
            where = ("servers", owner, "names", name)
            _check_name(name, owner, taken, where, document)
            if preset.system and server.kind != "chat":
                cause = f"a server for {server.kind} has no system prompt."
                document.complain((*where, "system"), cause, "Remove it.")
            if preset.messages and server.kind != "chat":
                cause = f"a server for {server.kind} has no chats."
                document.complain((*where, "messages"), cause, "Remove it.")
            for key, value in preset.parameters.items():
                if fault := fault_in(key, value):
                    document.complain((*where, "parameters", key), *fault)


def _check_name(
    name: str, owner: str, taken: dict[str, list[str]], where: Where, document: Document
) -> None:
    if not re.fullmatch(MODEL_NAME, name):
        document.complain(where, "this cannot be a model's name.", "Use ASCII, with no spaces.")
    for other, names in taken.items():
        alike = [each for each in names if loosely(each) == loosely(name)]
        if other == owner:
            alike = [each for each in alike if each != name]
        if alike:
            cause = f"clients cannot tell this from `{alike[0]}`, a name of `{other}`."
            fix = "Spell both the same." if other == owner else "Choose another."
            document.complain(where, cause, fix)


def fault_in(key: str, value: Any) -> tuple[str, str] | None:
    if key in OF_THE_REQUEST:
        return "each request must choose this for itself.", "Remove it."
    if key in SPELLINGS:
        return "the engines have no such field.", f"Write `{SPELLINGS[key]}`."
    if key in OF_THE_SERVER:
        return "all of a server's names share this.", f"Set the server's `{SETTING_OF[key]}`."
    if key in NUMBERS and (isinstance(value, bool) or not isinstance(value, int | float)):
        return "this is the wrong type.", "Write a number, such as 0.5 or 40."
    texts = value if isinstance(value, list) else [value]
    if key == "stop" and not all(isinstance(text, str) for text in texts):
        return "this is the wrong type.", "Write a list of texts, each in quotes."
    return None
