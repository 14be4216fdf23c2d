"""What we change in Invoke's command line. It is patched, since `invoke` makes the Program."""

import difflib
import os

from invoke.exceptions import Exit, ParseError
from invoke.program import Program

from llamawright.tasks import help

_parse = Program.parse_tasks


def adapt_invoke() -> None:
    Program.parse_tasks = _parse_tasks  # type: ignore[method-assign, assignment]
    Program.print_help = _print_help  # type: ignore[method-assign, assignment]
    Program.print_task_help = _print_task_help  # type: ignore[method-assign, assignment]


def _parse_tasks(program: Program) -> None:
    """Take a bare word for the host's name, exit with 2 for a mistake, and pass on --debug."""
    words = list(program.core.unparsed)
    try:
        _parse(program)
    except ParseError as error:
        if not _parses_with_a_host(program, words):
            raise Exit(_complaint(program, words, error), 2) from None
    program.config.update(debug=bool(program.args.debug.value))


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
    print(help.overview(_name_of(program), program.collection))


def _print_task_help(program: Program, name: str) -> None:
    print(help.of_task(_name_of(program), program.collection, program.parser.contexts[name]))


def _name_of(program: Program) -> str:
    return os.environ.get("LLAMAWRIGHT_COMMAND") or program.binary.replace("__main__.py", "invoke")
