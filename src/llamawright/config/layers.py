"""Settings that hosts share: `_defaults.yaml` under all of them, and `_GROUP.yaml` under a group's."""

from pathlib import Path

import yaml

from llamawright.agent.errors import BadInput
from llamawright.config import folders
from llamawright.config.document import Document

SHARED = "_"  # which no host's name starts with
PLACES = ("local", "ssh", "proxmox")


def groups_of(document: Document) -> list[str]:
    node = _entries(document.top).get("groups")
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return [item.value for item in items if isinstance(item, yaml.ScalarNode)]


def lay_over_shared(document: Document) -> None:
    files = folders.yaml_files(document.path.parent)
    for name in reversed(["defaults", *groups_of(document)]):
        if (path := files.get(f"{SHARED}{name}")) and isinstance(document.top, yaml.MappingNode):
            below, place = _block_in(path), _entries(document.top).keys() & PLACES
            # A host that says where it is takes nothing about the other ways of reaching one.
            below.value = [(key, item) for key, item in below.value if not (place and key.value in {*PLACES} - place)]
            document.top = _merged(below, document.top)


def _block_in(path: Path) -> yaml.MappingNode:
    top = Document(path, may_be_empty=True).top
    if not isinstance(top, yaml.MappingNode) or not all(isinstance(key, yaml.ScalarNode) for key, _ in top.value):
        raise BadInput(f"{path}:{top.start_mark.line + 1}: this is not a block of settings. Write it like a host file.")
    if groups := _entries(top).get("groups"):
        raise BadInput(f"{path}:{groups.start_mark.line + 1}: groups are not inherited. Name them in each host's file.")
    return top


def _merged(below: yaml.Node, above: yaml.Node) -> yaml.Node:
    """Blocks are merged key by key. Any other value replaces what is below it."""
    if not (isinstance(below, yaml.MappingNode) and isinstance(above, yaml.MappingNode)):
        return above
    lower, upper = _entries(below), _entries(above)
    inherited = [(key, item) for key, item in below.value if str(key.value) not in upper]
    own = [
        (key, _merged(lower[str(key.value)], item) if str(key.value) in lower else item) for key, item in above.value
    ]
    return yaml.MappingNode(above.tag, own + inherited, above.start_mark, above.end_mark)


def _entries(node: yaml.Node) -> dict[str, yaml.Node]:
    return {str(key.value): item for key, item in node.value} if isinstance(node, yaml.MappingNode) else {}
