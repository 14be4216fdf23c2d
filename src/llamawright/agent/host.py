"""The host as one operation sees it."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from . import VERSION
from .errors import BadInput, Failure
from .hardware.drivers import has_mesa
from .hardware.facts import Facts, read_facts
from .hardware.gpu import backend_for, has_only_built_in
from .hardware.software import FIRST_ROCM, rocm_version
from .progress import Reporter
from .services import Supervisor, supervisor_named, usual_supervisor
from .spec import EngineSpec, SupervisorName
from .spec.request import FORMAT, Setup
from .store.applied import load_setup
from .store.layout import Layout
from .store.state import State, StateLost, load_state, save_state
from .store.stored import Damaged
from .system import accounts, archive
from .system.files import replace_file


@dataclass(frozen=True)
class Consent:
    """What the owner allows the command in hand to risk. Each has a flag of its own."""

    cut_requests: bool = False  # those still open when the wait for them is over
    no_way_back: bool = False  # stopping a server that might not start again
    unmeasured_speed: bool = False  # serving a build whose speed traffic hides


class Abandoned(Failure):
    """Nobody waits for the work any more."""


class Host:
    def __init__(
        self, layout: Layout, setup: Setup, reporter: Reporter, needs_state: bool = True
    ) -> None:
        """Load the state. One that is lost is taken for empty, unless the work `needs_state`."""
        self.layout = layout
        self.setup = setup
        self.spec = setup.spec
        self.reporter = reporter
        self.consent = Consent()
        self.is_wanted: Callable[[], bool] = lambda: True  # its waits end once that is false
        self.is_detached = False  # the work has a session of its own, as a job has
        self.shares_the_sandbox = False  # with a compile that is under way
        self.lost_state: StateLost | None = None
        try:
            self.state = load_state(layout)
        except StateLost as lost:
            if needs_state:
                raise
            self.lost_state = lost
            self.state = State()
        self._require_the_same_setup()
        if _as_numbers(self.state.release) > _as_numbers(VERSION):
            cause = f"The host has llamawright {self.state.release}, and this is {VERSION}."
            raise Failure(cause, "Upgrade llamawright.")

    def as_applied(self) -> "Host":
        """Return the host as its timers see it, whatever the host file now says."""
        host = copy(self)
        with suppress(Damaged):
            host.setup = load_setup(self.layout)
            host.spec = host.setup.spec
        return host

    def _require_the_same_setup(self) -> None:
        state = self.state
        asked = (self.spec.name, self.setup.scope, self.spec.supervisor or state.supervisor)
        if state.name and (state.name, state.scope, state.supervisor) != asked:
            raise BadInput(
                f"{self.layout.root} was set up by the host file `{state.name}`, "
                f"with `scope: {state.scope}` and `supervisor: {state.supervisor}`.",
                "Keep those, or destroy that set-up with them first, or choose another `root`.",
            )

    def require_wanted(self) -> None:
        if not self.is_wanted():
            raise Abandoned("Nobody waits for it any more.")

    def claim(self) -> None:
        """Say in a new state whose it is. The caller saves it."""
        self.state.name = self.spec.name
        self.state.scope = self.setup.scope
        self.state.supervisor = self.supervisor_name

    @property
    def has_another_agent(self) -> bool:
        agent = self.layout.agent
        return agent.exists() and not (archive.is_current(agent) and self.state.release == VERSION)

    def install_agent(self) -> None:
        """Only then does the state take today's format, which older releases refuse."""
        replace_file(self.layout.agent, archive.with_bytecode(self.layout.agent))
        self.state.format = FORMAT
        self.state.release = VERSION
        self.save()
        with suppress(FileNotFoundError):
            self.layout.history.chmod(0o600)  # in format 1, anyone could read it

    def save(self) -> None:
        """Write the state, unless it only stands in for one that is lost."""
        if not self.lost_state:
            save_state(self.layout, self.state, self.server_group)

    @cached_property
    def facts(self) -> Facts:
        return read_facts()

    def engine_of(self, server: str) -> EngineSpec:
        engine = self.spec.engine_of(server)
        if engine.backend != "auto":
            return engine
        has_rocm = rocm_version() >= FIRST_ROCM
        return replace(engine, backend=backend_for(self.facts.gpus, has_rocm))

    def may_race_vulkan(self, server: str) -> bool:
        """Whether `auto` has built-in graphics to try. They serve only if they beat the CPU."""
        engine = self.spec.engine_of(server)
        if engine.backend != "auto" or not has_only_built_in(self.facts.gpus):
            return False
        return engine.install_driver or has_mesa()

    @property
    def supervisor_name(self) -> SupervisorName:
        return self.state.supervisor or self.spec.supervisor or usual_supervisor(self.setup.scope)

    @cached_property
    def supervisor(self) -> Supervisor:
        return supervisor_named(self.supervisor_name, self.layout, self.setup)

    @property
    def build_account(self) -> accounts.Account:
        return accounts.for_scope(accounts.BUILD_ACCOUNT, self.setup.scope)

    @property
    def server_group(self) -> int | None:
        """Who else may read the state and the keys, once the account has been made."""
        if self.setup.scope != "system":
            return None
        account = accounts.find(accounts.SERVER_ACCOUNT)
        return account.pw_gid if account else None

    @property
    def server_account(self) -> accounts.Account:
        return accounts.for_scope(accounts.SERVER_ACCOUNT, self.setup.scope)


def _as_numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
