"""Asking a machine about its Ollama and its model files, and making servers of the answers."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.models.ollama_store import OllamaModel, Weights, full_name
from llamawright.agent.models.reference import UPLOAD, kind_of
from llamawright.agent.models.summary import Summary, summary_of
from llamawright.agent.operations.queries import FindOllama, Summarise
from llamawright.agent.spec import ModelSource, Scope
from llamawright.agent.spec.addresses import LOOPBACK
from llamawright.agent.spec.answers import Ollama
from llamawright.config.document import nearest
from llamawright.config.model_names import source_of
from llamawright.config.ports import Ports
from llamawright.config.scalars import controller_path
from llamawright.config.starter import USUAL_DOOR_PORTS
from llamawright.importer import modelfile
from llamawright.importer.invocation import USUAL_PORT, Front
from llamawright.importer.ollama_models import Move, plainest_first
from llamawright.importer.ollama_setup import front_for
from llamawright.importer.paths import PLACEHOLDER
from llamawright.importer.translation import Imported
from llamawright.importer.words import Unreadable
from llamawright.lazy import lazy
from llamawright.remote import uploads
from llamawright.steps.session import Session

VARIABLE = re.compile(r"(OLLAMA_\w+)=(.*)")
NAME_THE_STORE = "If its models are elsewhere, set OLLAMA_MODELS."


class OutOfReach(BadInput):
    """There is an Ollama, whose models the login may not read."""


@dataclass
class Machine:
    """It is connected to only when it is asked something."""

    title: str
    open: Callable[[Scope | None], Session]  # in that scope, or in its usual one
    needs_root: bool = False  # as far as has been seen, to read Ollama's files or to stop it

    @lazy
    def ollama(self) -> Ollama | None:
        with self.open(None) as session:
            question = FindOllama(_variables_of_the_login(session))
            found = session.agent.ask(question)
            if found is None or found.is_readable:
                return found
            may_try_root = session.agent.setup.scope == "user" and session.shell.can_be_root
        if not may_try_root:
            raise OutOfReach(
                f"Ollama ({found.title}) is another user's, and the login may not read "
                f"{found.store or 'where its models are'}.",
                "Join its group with `sudo usermod -aG ollama $USER` and log in again, "
                "or use a login whose sudo needs no password.",
            )
        self.needs_root = True
        with self.open("system") as session:
            return session.agent.ask(question)

    def summary_of(self, source: str, hub_token: str | None = None) -> Summary | None:
        """Read a model's header. None if that cannot be done now."""
        if kind_of(source) == "upload":
            shape = uploads.shape_of(ModelSource(source=source))
            return summary_of(shape) if shape else None
        with suppress(Failure), self.open(None) as session:
            return session.agent.ask(Summarise(ModelSource(source=source), hub_token))
        return None

    def model_named(self, name: str) -> OllamaModel | None:
        models = self.ollama.models if self.ollama else []
        return next((each for each in models if full_name(each.name) == full_name(name)), None)

    def model_with(self, blob: str) -> OllamaModel | None:
        """Of the models that have these weights, return the one that the others were made from."""
        sharing = [
            model
            for model in (self.ollama.models if self.ollama else [])
            if not model.fault and model.files["model"].source == blob
        ]
        return min(sharing, key=plainest_first, default=None)

    def require_model(self, name: str) -> OllamaModel:
        if model := self.model_named(name):
            return model
        fix = "Pull it there first, or find its GGUF on Hugging Face, as hf:OWNER/REPO:QUANT."
        if self.ollama and self.ollama.models:
            fix += f" {nearest(name, [each.name for each in self.ollama.models])}"
        raise BadInput(f"No Ollama on {self.title} has `{name}`.", fix)


def _variables_of_the_login(session: Session) -> dict[str, str]:
    """OLLAMA_MODELS here counts for another machine too, if that has such a folder."""
    lines: list[str] = []
    session.shell.run("env | grep ^OLLAMA_", as_root=False, on_line=lines.append)
    found = filter(None, map(VARIABLE.fullmatch, lines))
    variables = {each[1]: each[2] for each in found if "KEY" not in each[1]}
    if store := os.environ.get("OLLAMA_MODELS"):
        store = str(Path(store).absolute())
        exists = f"test -d {shlex.quote(store)}"
        if session.host.local or not session.shell.run(exists, False, lines.append):
            variables["OLLAMA_MODELS"] = store
    return variables


def servers_on(machine: Machine) -> dict[str, Imported]:
    """Return a server for every model that can be brought over, behind a door on Ollama's port."""
    ollama = machine.ollama
    if ollama is None:
        raise BadInput(f"There is no Ollama on {machine.title}.", NAME_THE_STORE)
    if not ollama.models:
        raise BadInput(f"Ollama has no models in {ollama.store}.", NAME_THE_STORE)
    machine.needs_root |= ollama.needs_root
    front = front_for(ollama)
    door_port = int(front.port)
    move = Move(ollama.variables, Ports({door_port, *ollama.busy_ports}, first=door_port + 1))
    return _behind(front, move, ollama.models)


def servers_in_modelfile(
    machine: Machine, text: str, path: Path, is_here: bool
) -> dict[str, Imported]:
    """`is_here` says that the host is this machine, so that paths mean the same on both."""
    front = Front(LOOPBACK, USUAL_DOOR_PORTS[0], max_loaded=None)
    files = _Files(machine, path.parent, is_here, front.notes)
    try:
        commands = modelfile.commands_in(text)
        name = modelfile.name_for(text, path)
        model = modelfile.model_of(commands, name, files.base_at, files.file_at)
    except Unreadable as fault:
        raise BadInput(f"{path}:{fault.line}: {fault.cause}.", "Correct it.") from None
    front.notes.append(f"Clients ask for it as `{name}`. To change that, edit `names`.")
    return _behind(front, Move({}, Ports({int(front.port)}, first=USUAL_PORT)), [model])


def _behind(front: Front, move: Move, models: list[OllamaModel]) -> dict[str, Imported]:
    servers = move.servers_of(models)
    if not servers:
        raise BadInput(
            "\n".join(move.left_out), "Then name it with `llamawright init --model SOURCE`."
        )
    front.notes += move.left_out
    if any(server.block.get("kind", "chat") == "chat" for server in servers.values()):
        front.notes.append(
            "Ollama's own `repeat_penalty` is 1.1 in older releases and 1 in newer ones. "
            "It is 1 here, unless a model sets it."
        )
    return {name: replace(server, front=front) for name, server in servers.items()}


@dataclass
class _Files:
    """Finds what a Modelfile's FROM and ADAPTER name."""

    machine: Machine
    folder: Path  # the Modelfile's
    is_here: bool
    notes: list[str]

    def base_at(self, command: modelfile.Command) -> OllamaModel:
        given = command.value
        if self._is_a_path(given):
            return OllamaModel("", {"model": self.file_at(command)})
        if model := self.machine.model_named(given):
            if model.fault:
                raise Unreadable(command.line, f"`{given}` will not do. {model.fault[:-1]}")
            return replace(model, files=dict(model.files))
        source = source_of(given) if given.startswith(("hf.co/", "huggingface.co/")) else None
        fate = f"It comes from {source}" if source else f"Put a source in place of {PLACEHOLDER}"
        self.notes.append(
            f"No Ollama on {self.machine.title} has `{given}`, so its own template, system prompt "
            f"and parameters are not known. {fate}."
        )
        return OllamaModel("", {"model": Weights(source or PLACEHOLDER, Summary())})

    def file_at(self, command: modelfile.Command) -> Weights:
        given = command.value
        here = self._here(given)
        if os.path.isdir(here) or given.endswith(".safetensors"):  # noqa: PTH112  it never raises
            cause = "this is no GGUF file. Convert it, or name its repository as hf.co/OWNER/REPO"
            raise Unreadable(command.line, cause)
        if self.is_here and not re.match(r"[A-Za-z]:[/\\]", given):
            source = str(here)
        elif given.startswith(("/", "~/")):
            source = given
        elif os.path.isfile(here):  # noqa: PTH113
            source = f"{UPLOAD}{here}"
        else:
            self.notes.append(f"{given} is not here. Put its source in place of {PLACEHOLDER}.")
            return Weights(PLACEHOLDER, Summary())
        summary = self.machine.summary_of(source)
        if summary is None:
            self.notes.append(f"{source} could not be read, so it is taken for a stock chat model.")
        return Weights(source, summary or Summary())

    def _is_a_path(self, given: str) -> bool:
        is_spelt_so = given.startswith(("/", "~", ".")) or "\\" in given
        is_a_file = PurePosixPath(given).suffix.lower() in (".gguf", ".bin")
        return is_spelt_so or is_a_file or os.path.exists(self._here(given))  # noqa: PTH110

    def _here(self, given: str) -> Path:
        return controller_path(given, self.folder)
