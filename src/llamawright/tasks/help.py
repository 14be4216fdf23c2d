"""Our own --help, in place of Invoke's."""

import inspect
import shutil
import textwrap
from collections.abc import Iterable

from invoke.collection import Collection
from invoke.parser.context import ParserContext

# Each task's examples, under the heading that lists it.
TASKS: dict[str, dict[str, tuple[str, ...]]] = {
    "Start": {
        "init": ("--host box --ssh me@box.lan --model hf:unsloth/gemma-4-E4B-it-GGUF:Q6_K",),
        "import-command": ("--running --ssh me@box.lan --host box", "--file start.sh"),
        "doctor": ("--ssh me@box.lan", "box --node"),
        "advise": ("--model unsloth/gemma-4-E4B-it-GGUF --context 32k",),
        "detect": ("box",),
    },
    "Change": {
        "add-model": ("box --model sentence-transformers/all-MiniLM-L6-v2:F16",),
        "check": ("",),
        "plan": ("box",),
        "provision": ("box", "--group lab --yes"),
        "rollback": ("box", "box --server chat --to 3"),
        "rebuild": ("box", "--if-due"),
        "rotate-key": ("box --overlap 1d",),
    },
    "Look": {
        "connect": ("box",),
        "status": ("", "box --json"),
        "list": ("box",),
        "logs": ("box --follow", "box --trial"),
        "history": ("box --lines 5",),
        "report": ("--file hosts.html",),
    },
    "Speed up": {
        "tune": ("box --workload parsing", "box --last"),
        "quantise": ("box --types Q4_K_M,IQ4_XS",),
        "bench": ("box --url http://127.0.0.1:11434 --model gemma4",),
    },
    "Look after": {
        "start": ("box",),
        "stop": ("box --server chat",),
        "restart": ("box",),
        "cancel": ("box",),
        "notify": ("box",),
        "bisect": ("box --file upstream-issue.md",),
        "recover": ("box",),
        "gc": ("box --dry",),
        "destroy": ("box",),
    },
}
EXAMPLES = {task: examples for tasks in TASKS.values() for task, examples in tasks.items()}
EVERY_TASKS_FLAGS = {
    "--dry": "Say what would change, and change nothing.",
    "--debug": "Show the commands that are run, and tracebacks.",
}
OPENING = """\
llamawright serves language models with an engine that is compiled, tuned and kept current for
your machine.

Usage: {program} TASK [HOST] [FLAGS]

  {program} init --host box --ssh me@box.lan
  {program} provision box
  {program} connect box
"""
CLOSING = "HOST may be left out if you have one host file. TASK --help has its flags and examples."
WIDEST = 100


def overview(program: str, tasks: Collection) -> str:
    others = [name for name in tasks.task_names if name not in EXAMPLES]
    lines = [OPENING.format(program=program)]
    groups: dict[str, Iterable[str]] = {**TASKS, "Other": others}
    for heading, names in groups.items():
        rows = [(name, _summary(tasks, name)) for name in names if name in tasks.task_names]
        if rows:
            lines += [f"{heading}:", *_columns(rows, width=16), ""]
    return "\n".join([*lines, CLOSING])


def of_task(program: str, tasks: Collection, flags: ParserContext) -> str:
    name = flags.name or ""
    rows = []
    for flag, argument in flags.flags.items():
        text = argument.help or ""
        if argument.default and "default" not in text and "Without it" not in text:
            text += f" Default: {argument.default}."
        value = "" if argument.kind is bool else f" {flag.rpartition('-')[2].upper()}"
        rows.append((flag + value, text))
    rows += EVERY_TASKS_FLAGS.items()
    host = " [HOST]" if "--host" in flags.flags else ""
    lines = [f"Usage: {program} {name}{host} [FLAGS]", "", inspect.getdoc(tasks[name]) or "", ""]
    lines += ["Flags:", *_columns(rows, width=max(len(flag) for flag, _ in rows) + 2)]
    if examples := EXAMPLES.get(name):
        lines += ["", "Examples:", *(f"  {program} {name} {each}".rstrip() for each in examples)]
    return "\n".join(lines)


def _summary(tasks: Collection, name: str) -> str:
    """The first sentence of a task's description."""
    return (inspect.getdoc(tasks[name]) or "").split(". ")[0].rstrip(".")


def _columns(rows: Iterable[tuple[str, str]], width: int) -> list[str]:
    room = max(2 * width, min(WIDEST, shutil.get_terminal_size((WIDEST, 0)).columns))
    lines = []
    for left, right in rows:
        first, later = f"  {left:<{width}}", " " * (width + 2)
        lines += textwrap.wrap(right or "-", room, initial_indent=first, subsequent_indent=later)
    return lines
