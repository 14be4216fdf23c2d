"""Chatting in the terminal. The conversation is kept in memory, and nowhere else."""

import io
import json
import os
import select
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.operations.queries import Chat
from llamawright.agent.spec.answers import ChatPiece, ChatResult
from llamawright.agent.store import codec
from llamawright.commands.frame import INTERRUPTED, Frame
from llamawright.commands.values import quantity
from llamawright.config.loading import load_host
from llamawright.display import views
from llamawright.display.answers import AnswerView
from llamawright.remote.runner import ConnectionLost
from llamawright.steps.session import Session

LONGEST_MESSAGE_MIB = 16
SECONDS_FOR_A_PIPE = 5  # a script may hand down one that nobody will ever write to or close
STOPPED = "The answer was stopped."
FENCE = '"""'
HELP = f"""\
/clear   forget the conversation
/bye     leave, as Ctrl-D does
{FENCE}      begin or end a message of several lines
Ctrl-C   stop an answer"""


def chat(
    frame: Frame,
    host: str | None,
    model: str | None,
    message: str | None,
    system: str | None,
    key: str | None,
    max_tokens: str | None,
) -> None:
    if frame.json and message is None:
        raise BadInput("--json prints one document, so it needs --message.")
    limit = quantity(max_tokens, "--max-tokens") if max_tokens else None
    file = load_host(host)
    text = None if message is None else _with_piped_text(frame, message)
    with frame.session(file) as session:
        conversation = Conversation(frame, session, Chat(model, key, limit), system)
        frame.document["host"] = file.name
        if frame.dry:
            frame.document.update(dry=True, model=conversation.find_the_model())
            frame.show(views.say, f"Would chat with `{frame.document['model']}`.")
        elif text is not None:
            conversation.ask(text)
        else:
            _converse(frame, conversation)


class Conversation:
    def __init__(self, frame: Frame, session: Session, query: Chat, system: str | None) -> None:
        self.turns: list[dict[str, str]] = []  # a question and its answer, by turns
        self._frame = frame
        self._session = session
        self._query = query
        self._opening = [{"role": "system", "content": system}] if system else []

    def find_the_model(self) -> str:
        """Fail now, rather than once a question has been typed."""
        return self._session.agent.ask(self._query).model

    def ask(self, text: str) -> None:
        """Show the answer, and remember as much of it as came."""
        frame = self._frame
        question = {"role": "user", "content": text}
        view = AnswerView(frame.terminal, is_shown=not frame.json)
        result = None
        try:
            result, self.turns = self._answer_to(question, view)
        except KeyboardInterrupt:
            self._session.hang_up()  # by which the server learns to stop
        except ConnectionLost:
            self._session.disconnect()  # the next question connects anew
            raise
        finally:
            view.close()
        if view.text:
            self.turns += [question, {"role": "assistant", "content": view.text}]
        frame.document.update(answer=view.text, thinking=view.thinking)
        if result is None:
            raise Stopped(STOPPED)
        frame.document.update(codec.plain(result))
        del frame.document["too_long"]
        view.show_speeds(result)

    def _answer_to(
        self, question: dict[str, str], view: AnswerView
    ) -> tuple[ChatResult, list[dict[str, str]]]:
        """Leave out the oldest turns until the rest fit. Returns the result, and those that did."""
        terminal = self._frame.terminal
        turns = self.turns
        agent = self._session.agent
        while True:
            if terminal.console.is_terminal:
                terminal.progress("waiting for the model")
            query = replace(self._query, messages=(*self._opening, *turns, question))
            result = agent.stream(query, lambda line: view.add(_piece_in(line)))
            if not result.too_long:
                return result, turns
            if view.text or view.thinking:  # the answer itself has filled the context
                return replace(result, finish_reason="length"), turns
            if not turns:
                cause = f"The message is too long for `{result.model}`: {result.too_long}"
                raise BadInput(cause, "Send less, or raise the server's `context`.")
            # A third at once, since the server must read the rest again each time.
            turns = turns[2 * max(1, len(turns) // 6) :]
            terminal.stop()
            terminal.warn("The context is full, so the oldest turns are left out.")


class Stopped(Failure):
    exit_status = INTERRUPTED


def _piece_in(line: str) -> ChatPiece:
    return codec.decode(ChatPiece, json.loads(line))


def _converse(frame: Frame, conversation: Conversation) -> None:
    """At a terminal it outlives any failure. A script's ends at the first."""
    terminal = frame.terminal
    model = conversation.find_the_model()
    is_typed = sys.stdin is not None and sys.stdin.isatty()
    if is_typed:
        terminal.note(f"This is `{model}`. Ctrl-C stops an answer, Ctrl-D leaves, /help has more.")
    for text in _messages(is_typed):
        match text.strip():
            case "":
                pass
            case "/bye" | "/exit" | "/quit":
                return
            case "/help" | "/?":
                terminal.note(HELP)
            case "/clear":
                conversation.turns = []
                terminal.note("The conversation is forgotten.")
            case _:
                try:
                    conversation.ask(text)
                except (Stopped, KeyboardInterrupt):  # the second, if Ctrl-C is pressed twice
                    terminal.note(STOPPED)
                except Failure as failure:
                    if not is_typed:
                        raise
                    terminal.fail(failure)


def _messages(is_typed: bool) -> Iterator[str]:
    if sys.stdin is None:
        return
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if is_typed:
        with suppress(ImportError):  # it edits lines, and writes no history unless it is told to
            import_module("readline").parse_and_bind("set enable-bracketed-paste on")
    while True:
        try:
            yield _next_message(is_typed)
        except EOFError:
            if is_typed:
                print(file=sys.stderr)
            return
        except KeyboardInterrupt:
            if not is_typed:
                raise Stopped("The chat was stopped.") from None
            print("\nCtrl-D or /bye leaves.", file=sys.stderr)


def _next_message(is_typed: bool) -> str:
    line = _next_line(">>> " if is_typed else "")
    if not line.startswith(FENCE):
        return line
    lines = [line.removeprefix(FENCE)]
    with suppress(EOFError):
        while not lines[-1].rstrip().endswith(FENCE):
            lines.append(_next_line("... " if is_typed else ""))
    return "\n".join(lines).rstrip().removesuffix(FENCE).strip("\n")


def _next_line(prompt: str) -> str:
    if not sys.stdout.isatty():  # which is then for the answers alone
        print(prompt, end="", file=sys.stderr, flush=True)
        prompt = ""
    return input(prompt).removesuffix("\r")


def _with_piped_text(frame: Frame, message: str) -> str:
    """Return the message, followed by whatever is piped in. `-` stands for no more than that."""
    is_only_piped = message == "-"
    parts = [] if is_only_piped else [os.fsencode(message).decode(errors="replace")]
    if is_only_piped or _has_piped_text(frame):
        parts.append(_piped_text())
    text = "\n\n".join(part for part in parts if part.strip())
    if not text:
        raise BadInput("The message is empty.", "Give --message some text, or leave it out.")
    return text


def _has_piped_text(frame: Frame) -> bool:
    if sys.stdin is None or stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode):
        return False
    if select.select([sys.stdin], [], [], SECONDS_FOR_A_PIPE)[0]:
        return True
    frame.terminal.warn(
        f"Nothing was piped in for {SECONDS_FOR_A_PIPE} s, so the message goes alone. "
        "`--message -` waits for all of the input, and `< /dev/null` for none."
    )
    return False


def _piped_text() -> str:
    most_bytes = LONGEST_MESSAGE_MIB << 20
    content = sys.stdin.buffer.read(most_bytes + 1) if sys.stdin else b""
    if len(content) > most_bytes:
        raise BadInput(f"What is piped in is over {LONGEST_MESSAGE_MIB} MiB.", "Send less.")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise BadInput("What is piped in is not text.", "Convert it to UTF-8.") from None
