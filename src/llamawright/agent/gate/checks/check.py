"""One check, and what can come of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ...measure.client import MALFORMED, BadAnswer
from .client import CheckClient, NoTime

KNOWN_ANSWERS = "known-answers"
USERS = "your check"
VISION = "vision"
TOOL_CALL = "tool-call"
SPECULATION = "speculation"
LONG_PROMPT = "long-prompt"
SAVED_SLOT = "saved-slot"
QUOTED_CHARACTERS = 120

Grade = Literal[
    "right",
    "wrong",
    "leaking",  # it told one client what only another had said
    "error",  # there was no proper answer to judge
    "lacking",  # a feature that the server should have does not work
    "absent",  # nor does one that it need not have
    "untried",  # for want of time
]


@dataclass(frozen=True)
class Result:
    grade: Grade
    fault: str = ""

    @property
    def is_an_answer(self) -> bool:
        return self.grade not in ("error", "untried")


RIGHT = Result("right")


@dataclass(frozen=True)
class Check:
    kind: str
    question: str
    ask: Callable[[CheckClient], Result]

    @property
    def name(self) -> str:
        return f"{self.kind}: {self.question}"

    def result(self, check_client: CheckClient) -> Result:
        try:
            return self.ask(check_client)
        except NoTime:
            return Result("untried", "there was no time for it")
        except BadAnswer as error:
            return Result("error", error.cause)
        except MALFORMED as error:
            return Result("error", f"the answer is malformed ({type(error).__name__}: {error})")


def right_if(condition: object, answer: str, when: str = "") -> Result:
    """Quote the answer as a fault, unless it is right."""
    if condition:
        return RIGHT
    return Result("wrong", f"{when} it answered {quoted(answer)}".lstrip())


def quoted(text: str) -> str:
    return repr(text[:QUOTED_CHARACTERS])
