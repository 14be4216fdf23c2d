"""Rewriting the other natural ways to give a few settings, before a host file is read."""

import json
from typing import Any

import yaml

from llamawright.config.document import Document

# What the schema allows besides each one's declared type.
OTHER_FORMS = {"api_key": "object", "chat_template_kwargs": "object", "alias": "array"}
WORDS = {"true": True, "false": False, "yes": True, "no": False, "null": None, "~": None}


def rewrite(document: Document) -> dict[str, yaml.Node]:
    """Change the nodes in place. Return the servers' keys that are secrets, by server."""
    door = _value(document.top, "door")
    _name_the_loopback(door)
    if (secret := _take_secret(door)) and not _value(door, "keys"):
        _set(door, "keys", secret)
    _list_the_keys(door)
    servers = _value(document.top, "servers")
    secrets = {}
    for name, server in servers.value if isinstance(servers, yaml.MappingNode) else ():
        _name_the_loopback(server)
        _write_as_json(server, "chat_template_kwargs")
        _split_aliases(server, has_door=door is not None)
        if secret := _take_secret(server):
            secrets[str(name.value)] = secret
    return secrets


def _name_the_loopback(block: yaml.Node | None) -> None:
    listen = _value(block, "listen")
    if isinstance(listen, yaml.ScalarNode) and listen.value.lower() == "localhost":
        listen.value = "127.0.0.1"


def _take_secret(block: yaml.Node | None) -> yaml.Node | None:
    secret = _value(block, "api_key")
    if not isinstance(secret, yaml.MappingNode):
        return None
    _set(block, "api_key", _text("true", like=secret))
    return secret


def _list_the_keys(door: yaml.Node | None) -> None:
    """Turn keys by name into a list. A mapping of plain values is one key, as `{env: KEY}` is."""
    keys = _value(door, "keys")
    if not isinstance(keys, yaml.MappingNode):
        return
    blocks = []
    for name, block in keys.value:
        if isinstance(block, yaml.ScalarNode) and block.value not in ("", "~", "null"):
            return
        pairs = block.value if isinstance(block, yaml.MappingNode) else []
        named = [(_text("name", like=name), name), *pairs]
        is_wrong = isinstance(block, yaml.SequenceNode)  # which the reader then says
        blocks.append(
            block if is_wrong else yaml.MappingNode("", named, name.start_mark, name.end_mark)
        )
    _set(door, "keys", yaml.SequenceNode("", blocks, keys.start_mark, keys.end_mark))


def _write_as_json(block: yaml.Node, key: str) -> None:
    node = _value(block, key)
    if isinstance(node, yaml.MappingNode):
        text = json.dumps(plain(node), separators=(",", ":"), ensure_ascii=False)
        _set(block, key, _text(text, like=node))


def plain(node: yaml.Node) -> Any:
    """Return the JSON value that a node stands for."""
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): plain(item) for key, item in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [plain(item) for item in node.value]
    if isinstance(node, yaml.ScalarNode) and node.style:  # in quotes
        return node.value
    try:
        return json.loads(node.value, parse_constant=str)
    except (ValueError, RecursionError):
        return WORDS.get(node.value.lower(), node.value)


def _split_aliases(server: yaml.Node, has_door: bool) -> None:
    """The first is its name in the API. With no door, it answers to any other as well."""
    names = _value(server, "alias")
    if not isinstance(names, yaml.SequenceNode) or not names.value:
        return
    first, *others = names.value
    _set(server, "alias", first)
    if has_door:
        if given := _value(server, "aliases"):
            others += given.value if isinstance(given, yaml.SequenceNode) else [given]
        _set(server, "aliases", yaml.SequenceNode("", others, names.start_mark, names.end_mark))


def _value(block: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = block.value if isinstance(block, yaml.MappingNode) else ()
    return next((item for name, item in pairs if name.value == key), None)


def _set(block: yaml.Node | None, key: str, node: yaml.Node) -> None:
    assert block is not None
    for index, (name, _) in enumerate(block.value):
        if name.value == key:
            block.value[index] = (name, node)
            return
    block.value.append((_text(key, like=node), node))


def _text(text: str, like: yaml.Node) -> yaml.ScalarNode:
    return yaml.ScalarNode("", text, like.start_mark, like.end_mark)
