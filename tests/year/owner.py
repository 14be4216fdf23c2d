"""The host's owner: a host file, and the calls that the controller makes for each command."""

from contextlib import contextmanager
from functools import partial

from llamawright.agent import errors
from llamawright.agent.entry import calls
from llamawright.agent.errors import Failure
from llamawright.agent.host import Consent
from llamawright.agent.jobs.events import Events
from llamawright.agent.operations import changes, queries
from llamawright.agent.spec.door_spec import DoorSecrets
from llamawright.agent.spec.request import Notifier, Request, Setup
from llamawright.agent.store import codec
from llamawright.agent.store.programs import service_of
from tests.year.agents import NOWHERE, Agent
from tests.year.door import SERVICES
from tests.year.household import NAMED_KEYS

NOTIFIER = Notifier("webhook", "http://owner.invalid/")
OF_ONE_SERVER = {"rollback": changes.Rollback, "start": changes.Start, "stop": changes.Stop, "restart": changes.Restart}
OF_THE_HOST = {"gc": changes.CollectGarbage, "recover": changes.Recover, "destroy": changes.Destroy}


class Owner:
    def __init__(self, machine, kind, file):
        self.machine = machine
        self.kind = kind
        self.file = file

    def run(self, command, flags, server):
        """Return the command's failure, or None. One that acts on a single server acts on `server`."""
        try:
            if command in OF_ONE_SERVER:
                self._change(OF_ONE_SERVER[command](server))
            elif command in OF_THE_HOST:
                self._change(OF_THE_HOST[command]())
            else:
                getattr(self, f"_{command}")(**dict.fromkeys(flags, True))
        except Failure as failure:
            self.machine.tell(f"{command} fails: {failure.cause!r}")
            return failure
        return None

    def _status(self):
        self._call("ask", queries.Status())

    def _provision(self, yes=False, force=False, **consents):
        ask = partial(self._call, "ask", provisioning=True)
        change = partial(self._change, provisioning=True)
        with self._changing_keys_in_any_case(change):
            take_over = bool(ask(queries.TheirServers())) and yes
            may_remove = not ask(queries.Departed()) or yes
            change(changes.Toolchain(take_over))
            change(changes.Compile())
            change(changes.GetModels(force))
            self._install_units()
            change(changes.StoreNotifiers((NOTIFIER,)))
            if take_over:
                change(changes.NotePredecessors())
            change(changes.Serve(take_over, may_remove, consent=Consent(**consents), **self._keys()))
            change(changes.ChangeKeys(**self._keys()))
            change(changes.StoreSettings({}))
            change(changes.Smoke())

    def _rebuild(self, force=False, **consents):
        with self._changing_keys_in_any_case(self._change):
            self._change(changes.Toolchain())
            self._change(changes.GetModels(force=True))
            self._install_units()
            self._change(changes.Rebuild(consent=Consent(**consents)))
            self._change(changes.ChangeKeys(**self._keys()))
            self._change(changes.StoreSettings())

    @contextmanager
    def _changing_keys_in_any_case(self, change):
        try:
            yield
        except Failure:
            try:
                change(changes.ChangeKeys(**self._keys()))
            except Failure as failure:
                self.machine.tell(f"the keys stay: {failure.cause!r}")
            raise

    def _keys(self):
        given = {self.file.name: self.file.given_key} if self.file.given_key else {}
        return {"keys": given, "door": NAMED_KEYS if self.kind.has_named_keys else DoorSecrets()}

    def _install_units(self):
        if self.machine.has_systemd:
            self.machine.units.update(map(service_of, self._setup().spec.servers))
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
        return Setup(self.file.spec(self.machine, self.kind), "user")
