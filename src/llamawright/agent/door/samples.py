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
        with suppress(OSError, ValueError, RecursionError):  # the door may be writing it
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a named pipe must not hang it
            with os.fdopen(descriptor, "rb") as file:
                request = json.load(file)
            if isinstance(request, dict) and not fault_in(request):
                question = question_of(request | {"expect": None})
                questions[question.text] = question
    return list(questions.values())


def keep_only(layout: Layout, names: Collection[str]) -> bool:
    for path in Folder.of(layout).samples.glob("*"):
        if path.stem not in names:
            with suppress(OSError):
                path.unlink()
    return True
