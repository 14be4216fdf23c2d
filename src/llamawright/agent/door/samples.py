"""The real requests that the door keeps, where the host file asks it to."""

import json
import os
from collections.abc import Collection
from contextlib import suppress

from ..measure.work import Question, fault_in, question_of
from ..store.layout import Layout
from .folder import Folder


def questions_for(layout: Layout, name: str) -> list[Question]:
    """List the different requests among them."""
    questions = {}
    for path in sorted(Folder.of(layout).samples.glob(f"{name}.*")):
        with suppress(OSError, ValueError, RecursionError):  # nginx may be writing it
            # That folder is nginx's, which must not make the agent read anything else.
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with os.fdopen(descriptor, "rb") as file:
                request = json.load(file)
            if isinstance(request, dict) and not fault_in(request):
                question = question_of(request | {"expect": None})
                questions[question.text] = question
    return list(questions.values())


def keep_only(layout: Layout, names: Collection[str]) -> None:
    for path in Folder.of(layout).samples.glob("*"):
        if path.stem not in names:
            path.unlink(missing_ok=True)
