"""What the source's messages may say, and how the commands in them are completed."""

import ast
import re

import pytest

from llamawright.agent.notify.hints import HINT, completed
from llamawright.display.terminal import Terminal
from llamawright.tasks import ns
from tests.test_architecture import TREES

BARE_HINT = re.compile(r"\b[Rr]un (provision|rebuild|rollback|doctor|tune|gc|recover|destroy)\b")
PRIVATE_WORD = re.compile(r"\b(incumbent|[Tt]he candidate|the gate|levers?|on probation|(new|earlier) generation)\b")


def messages():
    """(the module, the text) for each string that is no docstring. A value in it becomes VALUE."""
    for module, tree in TREES.items():
        nodes = list(ast.walk(tree))
        skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                skipped |= set(map(id, node.values))
                yield module, "".join(part.value if isinstance(part, ast.Constant) else "VALUE" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in skipped:
                yield module, node.value


SENTENCES = [(module, text) for module, text in messages() if " " in text]


def test_each_suggested_command_exists_and_has_those_flags():
    tasks = {context.name: context for context in ns.to_contexts()}
    hints = [hint for _, text in SENTENCES for hint in HINT.findall(text)]
    assert len(hints) > 50
    for task, words in hints:
        flags = set(re.findall(r"--[a-z-]+", words))
        assert flags | {"--host"} <= set(tasks[task].flags), f"llamawright {task}{words}"


def test_a_suggested_command_begins_with_our_name():
    """Write "Run `llamawright provision`.", which is completed where it is shown."""
    assert [each for each in SENTENCES if BARE_HINT.search(each[1])] == []


def test_no_message_needs_the_codes_own_words():
    """Say "the old version", "the new version" and "its tests"."""
    assert [each for each in SENTENCES if PRIVATE_WORD.search(each[1])] == []


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Run `llamawright provision`.", "Run `./inv provision --host box`."),
        ("`llamawright gc` or `llamawright logs --door`", "`./inv gc --host box` or `./inv logs --host box --door`"),
        ("`llamawright start --host other`", "`./inv start --host other`"),
        ("`llamawright init --model SOURCE`", "`./inv init --model SOURCE`"),
        ("llamawright gives `llamawright-build` work", "llamawright gives `llamawright-build` work"),
    ],
)
def test_a_hint_gets_the_program_and_the_host(written, shown):
    assert completed(written, "./inv", "box") == shown


def test_a_hint_names_no_host_where_the_command_had_several(capsys):
    terminal = Terminal()
    for host in ("a", "b"):
        terminal.hosts.add(host)
        terminal.warn("Run `llamawright gc`.")
    assert capsys.readouterr().err == "! Run `llamawright gc --host a`.\n! Run `llamawright gc`.\n"
