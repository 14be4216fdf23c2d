"""What somebody would know who saw all that happened on the machine, and read the owner's messages."""

import math
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from llamawright.agent.errors import Failure
from llamawright.agent.models.on_host import identity_of
from llamawright.agent.store.programs import argv_of, service_of
from llamawright.agent.store.state import State, load_state
from tests.year.clock import DAY, MINUTE
from tests.year.inbox import Inbox
from tests.year.owner import NAMES
from tests.year.records import Message, Start
from tests.year.server import Program

NEW_FOR = 5 * MINUTE  # a third of probation, which leaves time for three crashes
UPSETS_THE_SCHEDULE = ("wrong_clock", "rollback", "lose_state", "mending")


@dataclass
class Command:
    """One of the owner's commands, with how things stood as it was given."""

    name: str
    flags: tuple[str, ...]
    is_killed: bool
    state_was_lost: bool
    program: Program | None
    earlier_program: Program | None  # the one that a rollback would start, unless its model was replaced
    failure: Failure | None = None


@dataclass
class Change:
    """Another program has become the one that the launcher starts."""

    old: Program
    new: Program
    at: float
    has_served_before: bool


@dataclass
class News:
    """All that has happened since the promises were last checked."""

    records: list = field(default_factory=list)
    command: Command | None = None
    change: Change | None = None
    stayed_stopped: bool = False

    def of_kind(self, kind):
        return [record for record in self.records if isinstance(record, kind)]


class Witness:
    def __init__(self, machine):
        self.machine = machine
        self.inbox = Inbox()
        self.news = News()
        self.is_stopped = False  # by the owner
        self.state_is_lost = False
        self.is_forgotten = False  # the state was started afresh, and has no server yet
        self.key = None  # the one that clients were given
        self.door_keys = None  # likewise
        self.program = None  # that the launcher would start, or last did
        self.last_change = None
        self.is_on_probation = False
        self.sound_since = 0.0  # nothing has excused the schedule since then
        self._served = set()
        self._starts = []
        self._notifier_failed_at = -math.inf
        self._was_stopped = False
        self._command = None

    @contextmanager
    def command(self, name, flags, is_killed=False):
        program = None if self.state_is_lost or self.is_forgotten else self.program
        command = Command(name, flags, is_killed, self.state_is_lost, program, self._earlier_program())
        yield command
        self._command = command
        self.note_event(name)
        is_done = not command.failure and not is_killed
        if name == "recover" and is_done and self.state_is_lost:
            self.state_is_lost = False
            self.is_forgotten = True
        if name in ("start", "stop", "restart") or (name == "recover" and self.is_forgotten):
            self._note_the_owners_wish(name, is_done)

    def note_event(self, name):
        if name == "lose_state":
            self.state_is_lost = True
            self.inbox.rebuilds_are_stuck = False  # the host may say so again, having forgotten
            self.is_stopped = bool(self.machine.held)  # which is now the only record of it
        if name in UPSETS_THE_SCHEDULE:
            self.sound_since = self.machine.clock.now

    def catch_up(self):
        machine = self.machine
        stayed_stopped = self._was_stopped and self.is_stopped
        self.news = News(machine.records, self._command, self._look_for_a_change(), stayed_stopped)
        self._was_stopped = self.is_stopped
        machine.records = []
        self._command = None
        self._starts += [machine.clock.now for start in self.news.of_kind(Start) if start.in_service]
        if not all(message.arrived for message in self.news.of_kind(Message)):
            self._notifier_failed_at = machine.clock.now
        if self.key is None:
            (self.key,) = machine.in_service.keys
            self.door_keys = machine.door.accepted if machine.has_door else None
        if self.is_stopped or self.state_is_lost or self.is_forgotten or not machine.disk.is_sound:
            self.sound_since = machine.clock.now

    def begin_to_wait(self):
        change = self.last_change
        is_new = change and not change.has_served_before and self.machine.clock.now - change.at < NEW_FOR
        self.is_on_probation = bool(is_new)

    def has_more_to_see(self, waited):
        """Whether a long request has yet to end, or a flaw to show."""
        server = self.machine.in_service
        if server and server.has_long_request:
            return True
        return self.is_on_probation and self.program.fails_in_service and waited < NEW_FOR

    @property
    def is_known(self):
        """Whether the host has a record of what it serves."""
        return not self.state_is_lost and not self.is_forgotten

    @property
    def lacks(self):
        return self.program.lacks(self.machine.cpu_flags)

    @property
    def starts_today(self):
        return sum(self.machine.clock.now - moment < DAY for moment in self._starts)

    @property
    def notifier_failed_today(self):
        return self.machine.clock.now - self._notifier_failed_at < DAY

    def can_serve(self, program):
        return program is not None and not program.lacks(self.machine.cpu_flags) and not program.fails_in_service

    def model_was_replaced(self):
        """Whether the file is another than the one that passed the gate."""
        return any(map(_has_a_replaced_model, self._state().incumbents().values()))

    def _note_the_owners_wish(self, name, is_done):
        if is_done and self.is_known:
            self.is_stopped = name == "stop"
        else:  # either is right, so long as the host keeps to it
            is_stored = any(server.stopped for server in self._state().servers.values())
            self.is_stopped = is_stored or bool(self.machine.held)

    def _look_for_a_change(self):
        programs = (self.machine.program_for(service_of(name)) for name in NAMES)
        program = next(filter(None, programs), None)
        if program:
            self.is_forgotten = False
        old = self.program
        self.program = program or self._current_program() or old
        identity = (self.program.commit, self.program.flaw)
        has_served_before = identity in self._served
        self._served.add(identity)
        if old is None or old.argv == self.program.argv:
            return None
        self.is_on_probation = not has_served_before
        self.last_change = Change(old, self.program, self.machine.clock.now, has_served_before)
        return self.last_change

    def _current_program(self):
        return self._first_program(self._state().incumbents().values())

    def _earlier_program(self):
        state = self._state()
        earlier = [state.generations[number] for server in state.servers.values() for number in server.previous]
        return None if any(map(_has_a_replaced_model, earlier[:1])) else self._first_program(earlier)

    def _first_program(self, generations):
        programs = (self.machine.program_of(argv_of(self.machine.layout, each)) for each in generations)
        return next(programs, None)

    def _state(self):
        with suppress(Failure):
            return load_state(self.machine.layout)
        return State()


def _has_a_replaced_model(generation):
    path = Path(generation.model.path)
    return path.exists() and generation.model.identity != identity_of([path])
