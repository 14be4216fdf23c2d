"""A model's answer as it arrives. Only the answer itself goes to standard output."""

from llamawright.agent.spec.answers import ChatPiece, ChatResult
from llamawright.display.terminal import Terminal, console_for, plain


class AnswerView:
    def __init__(self, terminal: Terminal, is_shown: bool) -> None:
        self.text = ""
        self.thinking = ""
        self._terminal = terminal
        self._output = console_for(stderr=False) if is_shown else None

    def add(self, piece: ChatPiece) -> None:
        if not (self.text or self.thinking):
            self._terminal.stop()
        if piece.thinking and not self.text:
            self._terminal.console.print(plain(piece.thinking, "dim"), end="")
        if piece.text and self.thinking and not self.text:
            self._terminal.console.print("\n")
        self.thinking += piece.thinking
        self.text += piece.text
        self._write(piece.text)

    def close(self) -> None:
        """End the line, however the answer ended."""
        self._terminal.stop()
        if self.thinking and not self.text:
            self._terminal.console.print()
        if self.text and not self.text.endswith("\n"):
            self._write("\n")

    def show_speeds(self, result: ChatResult) -> None:
        figures = []
        if result.answer_tokens:
            figures.append(_tokens("wrote", result.answer_tokens, result.generation_speed))
        if result.prompt_tokens:
            figures.append(_tokens("read", result.prompt_tokens, result.prompt_speed))
        if result.cached_tokens:
            figures.append(f"{_tokens('had', result.cached_tokens, None)} in its cache")
        if result.first_token_seconds is not None:
            figures.append(f"first token after {result.first_token_seconds:.1f} s")
        if result.finish_reason == "length":
            self._terminal.warn("The answer was cut short by the context, or a limit on tokens.")
        self._terminal.console.print(plain(f"{result.model}: {', '.join(figures)}", "dim"))

    def _write(self, text: str) -> None:
        """Past Rich's layout, which would turn the tabs of a Makefile into spaces."""
        if self._output:
            try:
                self._output.file.write(plain(text).plain)
                self._output.file.flush()
            except BrokenPipeError:
                self._output.on_broken_pipe()


def _tokens(verb: str, count: int, speed: float | None) -> str:
    counted = f"{verb} {count:,} token{'' if count == 1 else 's'}"
    return f"{counted} at {speed:.1f} tokens/s" if speed and count > 1 else counted
