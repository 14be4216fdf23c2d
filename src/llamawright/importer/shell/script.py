"""Following a script's statements. Where a condition cannot be decided, both ways are followed."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial, reduce

from tree_sitter import Node

from llamawright.importer.shell import builtins
from llamawright.importer.shell.arithmetic import NUMBER
from llamawright.importer.shell.expansion import EXPANSIONS, Expander
from llamawright.importer.shell.state import ARGUMENTS, State, joined
from llamawright.importer.shell.syntax import descendants, line_of, parse, text_of
from llamawright.importer.words import MAYBE, SPREAD, UNKNOWN, Unreadable

Outcome = bool | None
WORDS = (*EXPANSIONS, "string", "concatenation")
COMPARISONS = {
    "-eq": operator.eq,
    "-ne": operator.ne,
    "-lt": operator.lt,
    "-le": operator.le,
    "-gt": operator.gt,
    "-ge": operator.ge,
}
MOST_STEPS = 20_000
REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
# What these set is for a toolkit or for Python, and none of the script's own variables.
TOOLKIT_SETUP = re.compile(r"(.*/)?(activate|setvars\.sh|setup-env\.sh|conda\.sh)")
JUMPS = ("return", "break", "continue")


def of_brackets(node: Node, expander: Expander) -> Outcome:
    """Decide `[ ... ]` or `[[ ... ]]`."""
    leaves = [each for each in descendants(node, WORDS) if each.type in WORDS or not each.children]
    inside = leaves[1:-1]
    if text_of(leaves[0]) == "[":
        return of_words([word for each in inside for word in expander.words([each])])
    if len(inside) == 3 and text_of(inside[1]) in ("=", "==", "!="):
        outcome = matches(expander.text(inside[0]), inside[2], expander)
        return negated(outcome) if text_of(inside[1]) == "!=" else outcome
    return of_words([expander.text(each) for each in inside])


def of_words(words: list[str]) -> Outcome:
    """Decide the arguments of `test`."""
    if UNKNOWN in "".join(words) or any(word.startswith("~") for word in words):
        return None
    match words:
        case [left, "=" | "==", right]:
            return left == right
        case [left, "!=", right]:
            return left != right
        case [left, sign, right] if sign in COMPARISONS:
            are_numbers = NUMBER.fullmatch(left) and NUMBER.fullmatch(right)
            return bool(COMPARISONS[sign](int(left), int(right))) if are_numbers else None
        case ["!", _, *_] if len(words) <= 4:
            return negated(of_words(words[1:]))
        case ["-n", word] | [word]:
            return word != ""
        case ["-z", word]:
            return word == ""
    return None


def matches(text: str, pattern: Node, expander: Expander) -> Outcome:
    wanted = expander.text(pattern)
    if text_of(pattern) == "*":
        return True
    if UNKNOWN in text + wanted:
        return None
    if pattern.type in ("string", "raw_string") or not set("*?[(") & set(wanted):
        return text == wanted
    is_plain = not pattern.children and not set("(^\\\"'") & set(text_of(pattern))
    return fnmatchcase(text, wanted) if is_plain else None


def negated(outcome: Outcome) -> Outcome:
    return None if outcome is None else not outcome


Step = Callable[[], Outcome]


@dataclass
class Command:
    words: list[str]
    state: State
    line: int = 1
    loose: list[str] = field(default_factory=list)  # flags on later lines, with no backslash


@dataclass
class Script:
    state: State = field(default_factory=State)
    commands: list[Command] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)  # the here-documents that it writes
    notes: list[str] = field(default_factory=list)
    read_file: Callable[[str], str | None] = lambda _: None
    functions: dict[str, Node] = field(default_factory=dict)
    _steps: int = 0
    _jumped: dict[str, list[State]] = field(default_factory=lambda: {jump: [] for jump in JUMPS})
    _locals: list[tuple[State, set[str]]] = field(default_factory=list)  # of each call under way
    _after_redirects: dict[int, list[Node]] = field(default_factory=dict)

    def read(self, text: str) -> "Script":
        self._run(parse(text))
        return self

    def call_each_function(self) -> None:
        """For a file that only defines them, as a shell's start-up file does."""
        for body in list(self.functions.values()):
            self.state.has_ended = False
            self._apart(partial(self._run, body))

    @property
    def _expander(self) -> Expander:
        return Expander(self.state, self.notes)

    def _run(self, node: Node) -> Outcome:
        if self.state.has_ended:
            return None
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise Unreadable(line_of(node), "this is too long for a command")
        parts = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "command" | "unset_command":
                return self._command(node)
            case "variable_assignment":
                builtins.assign(node, self._expander)
                return None if "(" in text_of(node) or "`" in text_of(node) else True
            case "declaration_command":
                self._declare(node)
                return True
            case "test_command":
                return of_brackets(node, self._expander)
            case "negated_command":
                return negated(self._run(parts[0]))
            case "list":
                return self._list(parts[0], "&&" in map(text_of, node.children), parts[-1])
            case "pipeline":
                for part in parts:
                    self._apart(partial(self._run, part))
            case "subshell":
                self._apart(partial(self._block, parts))
            case "redirected_statement":
                return self._redirected(node)
            case "if_statement":
                self._if([node, *(part for part in parts if part.type.endswith("_clause"))])
            case "case_statement":
                items = [part for part in parts if part.type == "case_item"]
                self._case(self._expander.text(parts[0]), items)
            case "for_statement" | "while_statement" | "c_style_for_statement":
                self._loop(node)
            case "function_definition":
                self.functions[text_of(parts[0])] = node.child_by_field_name("body") or parts[-1]
            case _ if text_of(node).startswith("(("):
                self._expander.calculated(node)
            case _:
                return self._block(parts)
        return None

    def _block(self, statements: Sequence[Node]) -> Outcome:
        outcome: Outcome = True
        for statement in statements:
            if not statement.is_named or statement.type == "comment":
                continue
            if text_of(statement.next_sibling) == "&":
                outcome = self._apart(partial(self._run, statement))
            else:
                outcome = self._run(statement)
        return outcome

    def _apart(self, step: Step) -> Outcome:
        """Take a step as a subshell would, leaving the state as it was."""
        before, jumped = self.state, self._jumped
        self.state, self._jumped = before.copy(), {jump: [] for jump in JUMPS}
        step()
        self.state, self._jumped = before, jumped
        return None

    def _choose(self, outcome: Outcome, then: Step, otherwise: Step) -> Outcome:
        if outcome is not None:
            return then() if outcome else otherwise()
        before = self.state
        ends = []
        for step in (then, otherwise):
            self.state = replace(before.copy(), is_certain=False)
            step()
            ends.append(self.state)
        self.state = replace(joined(*ends), is_certain=before.is_certain)
        return None

    def _list(self, first: Node, is_and: bool, second: Node) -> Outcome:
        outcome = self._run(first)
        goes_on = outcome if is_and else negated(outcome)
        return self._choose(goes_on, partial(self._run, second), lambda: outcome)

    def _if(self, clauses: list[Node]) -> Outcome:
        if not clauses:
            return True
        children = [each for each in clauses[0].children if not each.type.endswith("_clause")]
        kinds = [child.type for child in children]
        if "then" not in kinds:
            return self._block(children)
        then = kinds.index("then")
        body = partial(self._block, children[then:])
        return self._choose(self._block(children[:then]), body, partial(self._if, clauses[1:]))

    def _case(self, text: str, items: list[Node]) -> Outcome:
        if not items:
            return True
        patterns = items[0].children_by_field_name("value")
        outcomes = {matches(text, pattern, self._expander) for pattern in patterns}
        outcome = True if True in outcomes else None if None in outcomes else False
        statements = [child for child in items[0].children if child not in patterns]

        def body() -> Outcome:
            self._block(statements)
            if text_of(items[0].children[-1]).endswith("&"):  # it falls through
                self._case(UNKNOWN, items[1:])
            return None

        return self._choose(outcome, body, partial(self._case, text, items[1:]))

    def _loop(self, node: Node) -> None:
        name = text_of(node.child_by_field_name("variable"))
        values = self._expander.words(node.children_by_field_name("value"))
        is_listed = not any(word.startswith((SPREAD, MAYBE)) or "*" in word for word in values)
        body = partial(self._block, node.children_by_field_name("body"))

        def each_value() -> Outcome:
            for value in values:
                self.state.assign(name, (value,))
                self._until("continue", body)
            return None

        def one_round() -> Outcome:
            self._block(node.children_by_field_name("condition"))
            for counter in [name] if name else _counters(node):
                self.state.forget(counter)
            return self._until("continue", body)

        is_unrolled = text_of(node.children[0]) == "for" and values and is_listed
        self._until("break", each_value if is_unrolled else partial(self._repeat, one_round))

    def _repeat(self, one_round: Step) -> Outcome:
        """Take a step any number of times. Its commands count once, with what stays the same."""
        commands, documents = len(self.commands), len(self.documents)
        while True:
            before = self.state.copy()
            self._choose(None, one_round, lambda: None)
            if self.state.variables == before.variables:
                return None
            del self.commands[commands:], self.documents[documents:]

    def _until(self, jump: str, step: Step) -> Outcome:
        """Take a step that `jump` leaves, and go on from wherever it was left."""
        outer, self._jumped[jump] = self._jumped[jump], []
        is_certain = self.state.is_certain
        outcome = step()
        jumped, self._jumped[jump] = self._jumped[jump], outer
        self.state = replace(reduce(joined, jumped, self.state), is_certain=is_certain)
        return None if jumped else outcome

    def _redirected(self, node: Node) -> Outcome:
        redirects = [each for each in descendants(node, ("command",)) if each.type in REDIRECTS]
        own = [
            each for each in redirects if node in (each.parent, each.parent and each.parent.parent)
        ]
        body = node.child_by_field_name("body")
        last = body
        while last and last.type in ("list", "pipeline", "negated_command"):
            last = last.named_children[-1]
        if last:  # the grammar takes the words after a redirection for more of its files
            files = [each.children_by_field_name("destination") for each in own]
            self._after_redirects[last.id] = [word for words in files for word in words[1:]]
        outcome = self._run(body) if body else None
        for redirect in own:
            is_printed = text_of(body).strip() == "cat" and len(own) == 1
            if redirect.type == "heredoc_redirect":
                self._here_document(redirect, is_printed)
        return outcome

    def _here_document(self, redirect: Node, is_printed: bool) -> None:
        parts = {child.type: child for child in redirect.children}
        if "heredoc_body" not in parts or (is_printed and "pipeline" not in parts):
            return
        body = parts["heredoc_body"]
        is_quoted = re.search(r"""['"\\]""", text_of(parts.get("heredoc_start")))
        self.documents.append(text_of(body) if is_quoted else self._expander.text(body))

    def _declare(self, node: Node) -> None:
        outer, names = self._locals[-1] if self._locals else (None, set())
        before = self.state.copy()
        for name in builtins.declare(node, self._expander, outer):
            if outer and name not in names:
                names.add(name)
                _copy_variable(name, before, outer)

    def _command(self, node: Node) -> Outcome:
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        rest = [each for each in node.children if each not in assignments]
        rest = [each for each in rest if each.type not in REDIRECTS]
        words = self._expander.words(rest + self._after_redirects.get(node.id, []))
        before = self.state.copy()
        names = [builtins.assign(assignment, self._expander) for assignment in assignments]
        if not words:
            return True
        self.state.exported |= set(names)
        outcome = self._simple(words, line_of(node))
        for name in names:
            _copy_variable(name, before, self.state)
        return outcome

    def _simple(self, words: list[str], line: int) -> Outcome:
        match words:
            case [name, *arguments] if name in self.functions:
                return self._call(self.functions[name], arguments)
            case ["true" | ":" | "false" as name, *_]:
                return name != "false"
            case ["test", *arguments]:
                return of_words(arguments)
            case ["exit" | "return" | "break" | "continue" as name, *_]:
                self._jumped.get(name, []).append(self.state.copy())
                self.state.has_ended = True
            case ["source" | ".", path, *_]:
                self._source(path)
            case ["eval", *arguments]:
                self._evaluate(" ".join(arguments))
            case [flag, *_] if flag.startswith("-") and self.commands:
                self.commands[-1].loose += words
            case _ if builtins.carried_out(words, self.state):
                return None if words[0] in builtins.READERS else True
            case _:
                self.commands.append(Command(words, self.state.copy(), line))
        return None

    def _call(self, body: Node, arguments: list[str]) -> Outcome:
        outer, names = self.state.copy(), {ARGUMENTS}
        self._locals.append((outer, names))
        self.state.assign(ARGUMENTS, tuple(arguments))
        outcome = self._until("return", partial(self._run, body))
        self._locals.pop()
        for name in names:
            _copy_variable(name, outer, self.state)
        return outcome

    def _source(self, path: str) -> None:
        if TOOLKIT_SETUP.fullmatch(path):
            self.notes.append(f"What {path} sets is left out.")
        elif (text := self.read_file(path)) is not None:
            before = self.state.copy()
            self.state.assign("BASH_SOURCE", (path,))
            self._until("return", partial(self._run, parse(text)))
            _copy_variable("BASH_SOURCE", before, self.state)
        else:
            self.state.forget_all(path)

    def _evaluate(self, text: str) -> None:
        if text.lstrip().startswith(UNKNOWN):
            self.state.forget_all(f"eval {text.split()[0]}")
        self._run(parse(text))


def _counters(loop: Node) -> list[str]:
    """The variables in the head of `for ((...))`."""
    heads = loop.children_by_field_name("initializer") + loop.children_by_field_name("update")
    return builtins.NAME.findall(" ".join(map(text_of, heads)))


def _copy_variable(name: str, source: State, target: State) -> None:
    target.variables.pop(name, None)
    if name in source.variables:
        target.variables[name] = source.variables[name]
    target.exported = target.exported - {name} | (source.exported & {name})
