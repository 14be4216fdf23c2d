"""The host's owner: a host file, and the calls that the controller makes for each command."""

from typing import get_args

from llamawright.agent import errors
from llamawright.agent.entry import calls
from llamawright.agent.errors import Failure
from llamawright.agent.host import Consent
from llamawright.agent.jobs.events import Events
from llamawright.agent.operations import changes, queries
from llamawright.agent.spec import CheckName, EngineSpec, GateSpec, ModelSource, RebuildSpec, ServerSpec, Spec
from llamawright.agent.spec.door_spec import DoorSpec
from llamawright.agent.spec.request import Notifier, Request, Setup
from llamawright.agent.store import codec
from llamawright.agent.store.programs import service_of
from tests.year.agents import NOWHERE, Agent
from tests.year.disk import MODELS
from tests.year.door import SERVICES
from tests.year.server import CONTEXT

PORT = 8080
INNER_PORT = 28080
ALIAS = "house-model"
NAMES = ("chat", "assistant")
NOTIFIER = Notifier("webhook", "http://owner.invalid/")
ELABORATE_CHECKS = tuple(name for name in get_args(CheckName) if name != "known-answers")


class Owner:
    def __init__(self, machine, fits_two):
        self.machine = machine
        self.fits_two = fits_two
        self.name = NAMES[0]
        self.model = MODELS[0]
        self.threads = 2

    def edit(self, what):
        """Change the host file."""
        if what == "settings":
            self.threads = self.threads % 4 + 1
        elif what == "model":
            self.model = _the_other(MODELS, self.model)
        elif what == "name":
            self.name = _the_other(NAMES, self.name)

    def run(self, command, flags=()):
        """Return the command's failure, or None."""
        try:
            getattr(self, f"_{command}")(**dict.fromkeys(flags, True))
        except Failure as failure:
            self.machine.tell(f"{command} fails: {failure.cause!r}")
            return failure
        return None

    def _status(self):
        self._call("ask", queries.Status())

    def _provision(self, yes=False, force=False):
        self._change(changes.Toolchain(), provisioning=True)
        self._change(changes.Compile(), provisioning=True)
        self._change(changes.GetModels(), provisioning=True)
        self._install_units()
        self._change(changes.StoreNotifiers((NOTIFIER,)), provisioning=True)
        self._change(changes.Serve(consent=Consent(yes or force, force)), provisioning=True)
        self._change(changes.Smoke(), provisioning=True)

    def _rebuild(self, yes=False, force=False):
        self._change(changes.Toolchain())
        self._change(changes.GetModels(force=True))
        self._install_units()
        self._change(changes.Rebuild(consent=Consent(yes or force, force)))

    def _rollback(self):
        self._change(changes.Rollback())

    def _gc(self):
        self._change(changes.CollectGarbage())

    def _start(self):
        self._change(changes.Start())

    def _stop(self):
        self._change(changes.Stop())

    def _restart(self):
        self._change(changes.Restart())

    def _recover(self):
        self._change(changes.Recover())

    def _destroy(self):
        self._change(changes.Destroy())

    def _install_units(self):
        if self.machine.has_systemd:
            self.machine.units.add(service_of(self.name))
            self.machine.units.update(SERVICES if self.machine.has_door else ())
            self.machine.watcher.start()
        else:
            self._change(changes.InstallUnits({}))

    def _change(self, change, provisioning=False):
        if self._call("look", change, provisioning):
            self._call("apply", change, provisioning)

    def _call(self, verb, operation, provisioning=False):
        request = Request(verb, type(operation).__name__, codec.plain(operation), self._setup(), provisioning)
        agents = self.machine.agents
        failure = None
        with agents.process(Agent(self.machine.new_pid(), "call")):
            try:
                answer = calls._answer(codec.dumps(request).encode(), self._login(), Events(NOWHERE))
            except Exception as error:
                failure = errors.as_failure(error)
        agents.run_waiting()
        if failure:
            raise failure
        return codec.plain(answer)

    def _login(self):
        return {"PATH": "/usr/bin", "HOME": str(self.machine.disk.models)}

    def _setup(self):
        machine = self.machine
        model = ModelSource(source=str(machine.disk.models / self.model))
        server = ServerSpec(model=(model,), port=PORT, alias=ALIAS, api_key=True, context=CONTEXT, threads=self.threads)
        spec = Spec(
            name="year",
            root=str(machine.layout.root),
            supervisor="systemd" if machine.has_systemd else "background",
            textfile_folder=str(machine.disk.models),
            engine=EngineSpec(source="https://upstream.invalid/llama.cpp"),
            servers={self.name: server},
            door=DoorSpec(api_key=True) if machine.has_door else None,
            rebuild=RebuildSpec(schedule="weekly"),
            gate=GateSpec(side_by_side=self.fits_two, skip=ELABORATE_CHECKS),
        )
        return Setup(spec, "user")


def _the_other(pair, one):
    return pair[1 - pair.index(one)]
