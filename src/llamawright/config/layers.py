"""Settings that hosts share: `_defaults.yaml` for all of them, and `_GROUP.yaml` for a group."""

from pathlib import Path

import yaml

from llamawright.agent.errors import BadInput
from llamawright.config import folders
from llamawright.config.document import Document

SHARED_PREFIX = "_"  # no host's name starts with it
PLACES = ("local", "ssh", "proxmox")  # the keys that say where a host is


def groups_of(document: Document) -> list[str]:
    node = _entries(document.top).get("groups")
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return [item.value for item in items if isinstance(item, yaml.ScalarNode)]


def lay_over_shared(document: Document) -> None:
    """Fill in what the document leaves unset: from its groups, last first, then the defaults."""
    if not isinstance(document.top, yaml.MappingNode):
        return
    files = folders.yaml_files(document.path.parent)
    for name in reversed(["defaults", *groups_of(document)]):
        if path := files.get(f"{SHARED_PREFIX}{name}"):
            shared = _read_shared(path)
            _drop_other_places(shared, document.top)
            document.top = _merged(shared, document.top)


def _read_shared(path: Path) -> yaml.MappingNode:
    top = Document(path, may_be_empty=True).top
    if not isinstance(top, yaml.MappingNode) or not _has_plain_keys(top):
        line = top.start_mark.line + 1
        raise BadInput(
            f"{path}:{line}: this is not a block of settings. Write it like a host file."
        )
    if groups := _entries(top).get("groups"):
        line = groups.start_mark.line + 1
        raise BadInput(f"{path}:{line}: groups are not inherited. Name them in each host's file.")
    return top


def _has_plain_keys(block: yaml.MappingNode) -> bool:
    return all(isinstance(key, yaml.ScalarNode) for key, _ in block.value)


def _drop_other_places(shared: yaml.MappingNode, host: yaml.Node) -> None:
    """If the host says where it is, remove the other ways of reaching one from `shared`."""
    if stated := _entries(host).keys() & PLACES:
        others = set(PLACES) - stated
        shared.value = [(key, item) for key, item in shared.value if key.value not in others]


def _merged(below: yaml.Node, above: yaml.Node) -> yaml.Node:
    """Merge two blocks key by key. Any other value replaces what is below it."""
    if not (isinstance(below, yaml.MappingNode) and isinstance(above, yaml.MappingNode)):
        return above
    lower = _entries(below)
    upper = _entries(above)
    pairs = []
    for key, item in above.value:
        if str(key.value) in lower:
            item = _merged(lower[str(key.value)], item)
        pairs.append((key, item))
    pairs += [(key, item) for key, item in below.value if str(key.value) not in upper]
    return yaml.MappingNode(above.tag, pairs, above.start_mark, above.end_mark)


def _entries(node: yaml.Node) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return {}
    return {str(key.value): item for key, item in node.value}
