"""The owner's host file, and the edits that it gets."""

from dataclasses import dataclass, replace
from typing import get_args

from llamawright.agent.spec import CheckName, EngineSpec, GateSpec, ModelSource, RebuildSpec, ServerSpec, Spec
from llamawright.agent.spec.door_spec import DoorSpec
from tests.year.clock import MINUTE
from tests.year.disk import MODELS
from tests.year.server import CONTEXT, FLAW_FLAG, NO_SUCH_FLAG
from tests.year.upstream import BUILD_OPTION

NAMES = ("chat", "assistant")  # of the main server
ALIAS = "house-model"
PORT = 8080
THEIR_PORT = 8081  # where the owner runs a llama-server by hand
INNER_PORTS_ABOVE = 20000
SECOND = "coder"  # a server that comes and goes, and whose model the host downloads
SECOND_PORT = 8090
BAD_ARGUMENTS = {
    "flag": (NO_SUCH_FLAG,),
    "setting that crashes": (FLAW_FLAG, "crashes in service"),
    "setting that errs": (FLAW_FLAG, "errs once proved"),
}
MISTAKES = (*BAD_ARGUMENTS, "path", "flag of the second", "window")
MISSED_WINDOW = "11:00-11:01"  # the machine is hardly ever checked then
ELABORATE_CHECKS = tuple(name for name in get_args(CheckName) if name != "known-answers")


@dataclass(frozen=True)
class HostFile:
    name: str = NAMES[0]
    model: str = MODELS[0]
    threads: int = 2
    build_option: int = 0
    port: int = PORT
    api_key: bool | str | None = True
    has_second: bool = False
    mistake: str | None = None

    @property
    def given_key(self):
        return self.api_key if isinstance(self.api_key, str) else None

    def edited(self, what):
        return replace(self, **self._edits()[what])

    def spec(self, machine, kind):
        model = machine.disk.models / ("misspelt.gguf" if self.mistake == "path" else self.model)
        servers = {
            self.name: ServerSpec(
                model=(ModelSource(source=str(model)),),
                port=self.port,
                alias=ALIAS,
                api_key=self.api_key and True,
                context=CONTEXT,
                threads=self.threads,
                args=BAD_ARGUMENTS.get(self.mistake, ()),
            )
        }
        if self.has_second:
            servers[SECOND] = ServerSpec(
                model=(ModelSource(source="https://models.invalid/coder.gguf"),),
                port=SECOND_PORT,
                context=CONTEXT,
                args=(NO_SUCH_FLAG,) if self.mistake == "flag of the second" else (),
            )
        return Spec(
            name="year",
            root=str(machine.layout.root),
            supervisor="systemd" if kind.has_systemd else "background",
            textfile_folder=str(machine.disk.models),
            engine=EngineSpec(
                source="https://upstream.invalid/llama.cpp", cmake={BUILD_OPTION: str(self.build_option)}
            ),
            servers=servers,
            door=DoorSpec() if kind.has_door else None,
            rebuild=RebuildSpec(
                schedule="weekly",
                window=MISSED_WINDOW if self.mistake == "window" else None,
                often_off=kind.is_often_off,
                idle_for=2 * MINUTE,
            ),
            gate=GateSpec(side_by_side=kind.fits_two, skip=ELABORATE_CHECKS),
        )

    def _edits(self):
        return {
            "settings": {"threads": self.threads % 4 + 1},
            "model": {"model": _the_other(MODELS, self.model)},
            "name": {"name": _the_other(NAMES, self.name)},
            "engine": {"build_option": self.build_option + 1},
            "our port": {"port": PORT},
            "their port": {"port": THEIR_PORT},
            "generated key": {"api_key": self.api_key or True},
            "given key": {"api_key": f"{self.given_key or 'given'}+"},
            "second in": {"has_second": True},
            "second out": {"has_second": False},
            "mended": {"mistake": None},
            **{f"bad {mistake}": {"mistake": mistake} for mistake in MISTAKES},
        }


def _the_other(pair, one):
    return pair[1 - pair.index(one)]
