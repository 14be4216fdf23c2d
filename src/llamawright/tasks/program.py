"""What we change in Invoke's command line and its --help. It is patched, since `invoke` runs it."""

import atexit
import difflib
import gc
import inspect
import os
import shutil
import signal
import textwrap
from collections.abc import Iterable

from invoke.collection import Collection
from invoke.exceptions import Exit, ParseError
from invoke.parser.context import ParserContext
from invoke.parser.parser import Parser, ParseResult
from invoke.program import Program

# Each task's examples, under the heading that lists it.
TASKS: dict[str, dict[str, tuple[str, ...]]] = {
    "Start": {
        "init": ("--host box --ssh me@box.lan --model hf:unsloth/gemma-4-E4B-it-GGUF:Q6_K",),
        "import-command": (
            "--running --ssh me@box.lan --host box",
            "--file start.sh",
            "--ollama --host home",
        ),
        "doctor": ("--ssh me@box.lan", "box --node"),
        "advise": ("--model unsloth/gemma-4-E4B-it-GGUF --context 32k",),
        "detect": ("box",),
    },
    "Change": {
        "add-model": (
            "box --model sentence-transformers/all-MiniLM-L6-v2:F16",
            "box --model smollm2:135m",
        ),
        "remove-model": ("box --server trial --dry", "box --server trial"),
        "check": ("",),
        "plan": ("box",),
        "provision": ("box", "--group lab --yes"),
        "rollback": ("box", "box --server chat --to 3"),
        "rebuild": ("box", "--if-due"),
        "rotate-key": ("box --overlap 1d",),
    },
    "Use": {
        "chat": ("box", "box --server coder --message 'What is a monad?'"),
        "connect": ("box", "box --key kitchen"),
        "unload": ("box", "box --server coder"),
    },
    "Look": {
        "status": ("", "box --json"),
        "list": ("box",),
        "logs": ("box --follow", "box --trial"),
        "usage": ("box", "box --last 20"),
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
  {program} chat box
  {program} connect box
"""
CLOSING = "HOST may be left out if you have one host file. TASK --help has its flags and examples."
WIDEST = 100
_parse = Program.parse_tasks
_parse_argv = Parser.parse_argv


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


def adapt_invoke() -> None:
    Program.parse_tasks = _parse_tasks  # type: ignore[method-assign, assignment]
    Parser.parse_argv = _parse_for_the_named_tasks  # type: ignore[method-assign, assignment]
    Program.print_help = _print_help  # type: ignore[method-assign, assignment]
    Program.print_task_help = _print_task_help  # type: ignore[method-assign, assignment]


def _parse_tasks(program: Program) -> None:
    """Take a bare word for the host's name, exit with 2 for a mistake, and pass on --debug."""
    _collect_less_garbage()
    words = list(program.core.unparsed)
    try:
        _parse(program)
    except ParseError as error:
        if not _parses_with_a_host(program, words):
            raise Exit(_complaint(program, words, error), 2) from None
    os.environ["LLAMAWRIGHT_COMMAND"] = _name_of(program)  # for the commands that we suggest
    program.config.update(debug=bool(program.args.debug.value))


def _parse_for_the_named_tasks(parser: Parser, argv: list[str]) -> ParseResult:
    """Invoke would first copy the flags of every task, at each try."""
    named = [task for task in parser.contexts.values() if {task.name, *task.aliases} & {*argv}]
    return _parse_argv(Parser(named, parser.initial, parser.ignore_unknown), argv)


def _collect_less_garbage() -> None:
    """A command is short, and would spend a tenth of its time on that, at its start and its end."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _parses_with_a_host(program: Program, words: list[str]) -> bool:
    if any(word.startswith("--host") for word in words):
        return False
    for index, word in enumerate(words):
        if word.startswith("-") or index == 0:
            continue
        program.core.unparsed = [*words[:index], "--host", *words[index:]]
        try:
            _parse(program)
        except ParseError:
            continue
        return True
    return False


def _complaint(program: Program, words: list[str], error: ParseError) -> str:
    task = words[0] if words else ""
    tasks = program.parser.contexts
    if task not in tasks:
        unknown, choices, fix = [task], list(tasks), "--help lists the tasks."
    else:
        choices, fix = list(tasks[task].flags), f"{task} --help lists its flags."
        flags = [word.partition("=")[0] for word in words if word.startswith("--")]
        unknown = [flag for flag in flags if flag not in choices and flag in str(error)]
    if not unknown:
        return f"{error}\nFix: {fix}"
    close = difflib.get_close_matches(unknown[0], choices, n=1, cutoff=0.75)
    guess = f" Did you mean `{close[0]}`?" if close else ""
    return f"There is no {'flag' if task in tasks else 'task'} `{unknown[0]}`.{guess}\nFix: {fix}"


def _print_help(program: Program) -> None:
    _print(overview(_name_of(program), program.collection))


def _print_task_help(program: Program, name: str) -> None:
    _print(of_task(_name_of(program), program.collection, program.parser.contexts[name]))


def _print(text: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `head` may stop reading
    print(text, flush=True)


def _name_of(program: Program) -> str:
    return os.environ.get("LLAMAWRIGHT_COMMAND") or program.called_as.replace(
        "__main__.py", "invoke"
    )
