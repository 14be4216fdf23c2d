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
from tests.year.host_file import BAD_ARGUMENTS, NAMES, SECOND, HostFile
from tests.year.inbox import Inbox
from tests.year.records import Message, Start, TheirStart
from tests.year.server import Program
from tests.year.wishes import Wishes

NEW_FOR = 5 * MINUTE  # a third of probation, which leaves time for three crashes
UPSETS_THE_SCHEDULE = ("wrong_clock", "rollback", "lose_state", "mending")


@dataclass
class Command:
    """One of the owner's commands, with how things stood as it was given."""

    name: str
    flags: tuple[str, ...]
    file: HostFile
    is_killed: bool
    state_was_lost: bool
    program: Program | None
    earlier_program: Program | None  # the one that a rollback would start, unless its model was replaced
    begins_anew: bool  # there was no main server, so the host file alone says whether it has a key
    met_their_server: bool
    could_change_the_key: bool
    only_the_second_differs: bool  # from the host file of a provision that has just succeeded
    failure: Failure | None = None

    @property
    def is_done(self):
        return not self.failure and not self.is_killed


@dataclass
class Change:
    """Another program has become the one that the launcher starts."""

    old: Program
    new: Program
    at: float
    clock_error: float
    is_new: bool  # it has never served, and there was an incumbent to compare it with


@dataclass
class News:
    """All that has happened since the promises were last checked."""

    records: list = field(default_factory=list)
    command: Command | None = None
    change: Change | None = None
    stayed_stopped: bool = False
    key_changed: bool = False

    def of_kind(self, kind):
        return [record for record in self.records if isinstance(record, kind)]


class Witness:
    def __init__(self, machine):
        self.machine = machine
        self.inbox = Inbox()
        self.news = News()
        self.wishes = Wishes(machine)
        self.is_stopped = False  # by the owner
        self.state_is_lost = False
        self.is_forgotten = False  # the state was started afresh, or the port was handed back, so it has no main server
        self.door_keys = ()  # those that clients were given
        self.program = None  # that the launcher would start, or last did
        self.name = NAMES[0]  # the main server's, as `status` would give it, or last did
        self.has_had_a_second = False
        self.last_change = None
        self.is_on_probation = False
        self.may_be_late = False  # a rebuild may have missed its window, and no check has begun it since
        self.troubled_at = 0.0  # when the owner last knew of a trouble other than lateness
        self.sound_since = 0.0  # nothing has excused the schedule since then
        self._served = set()
        self._starts = []
        self._keys = None
        self._notifier_failed_at = -math.inf
        self._was_stopped = False
        self._command = None

    @contextmanager
    def command(self, name, flags, file, is_killed=False):
        program = None if self.state_is_lost or self.is_forgotten else self.program
        command = Command(
            name,
            flags,
            file,
            is_killed,
            state_was_lost=self.state_is_lost,
            program=program,
            earlier_program=self._earlier_program(),
            begins_anew=self.has_no_main_server,
            met_their_server=self.machine.theirs.running is not None,
            could_change_the_key=self.can_serve(program)
            and self.machine.disk.is_sound
            and not self.model_was_replaced(),
            only_the_second_differs=self.wishes.only_the_second_differs(file),
        )
        yield command
        self._command = command
        self.note_event(name)
        is_done = command.is_done
        if name == "provision" and is_done:
            self.wishes.provisioned = file
        if name == "recover" and is_done and self.state_is_lost:
            self.state_is_lost = False
            self.is_forgotten = True
        if name in ("start", "stop", "restart") or (name == "recover" and self.is_forgotten):
            self._note_the_owners_wish(name, is_done)

    def note_event(self, name):
        if name not in ("edit", "command"):
            self.wishes.provisioned = None
        if name == "lose_state":
            self.wishes.forget_the_second()
            self.state_is_lost = True
            self.inbox.rebuilds_are_stuck = False  # the host may say so again, having forgotten
            self.is_stopped = bool(self.machine.held)  # which is now the only record of it
        if name in UPSETS_THE_SCHEDULE:
            self.sound_since = self.machine.clock.now

    def note_check(self):
        if self.is_known and self.machine.disk.is_sound and not self.inbox.rebuilds_are_stuck:
            self.may_be_late = self.wishes.has_a_missed_window

    def catch_up(self):
        machine = self.machine
        stayed_stopped = self._was_stopped and self.is_stopped
        self.news = News(machine.records, self._command, self._look_for_a_change(), stayed_stopped)
        if machine.in_service:
            self.news.key_changed = machine.in_service.keys != self._keys
            self._keys = machine.in_service.keys
        self._was_stopped = self.is_stopped
        machine.records = []
        self._command = None
        self._starts += [machine.clock.now for start in self.news.of_kind(Start) if start.in_service]
        if not all(message.arrived for message in self.news.of_kind(Message)):
            self._notifier_failed_at = machine.clock.now
        self.name = next(iter(self._incumbents()), self.name)
        if self.news.command:
            self.wishes.note(self.news.command, self.program, self.is_stopped)
        if self.inbox.troubles - {"late"}:
            self.troubled_at = machine.clock.now
        self.may_be_late |= self.wishes.has_a_missed_window
        self.wishes.look(second_is_proved=self.has_a_second)
        self.has_had_a_second |= machine.second is not None
        if machine.door.is_up and (not self.door_keys or self._door_may_lose_its_key()):
            self.door_keys = machine.door.accepted
        if self.is_stopped or self.state_is_lost or self.is_forgotten or not machine.disk.is_sound:
            self.sound_since = machine.clock.now

    def begin_to_wait(self):
        change = self.last_change
        is_new = change and change.is_new and self.machine.clock.now - change.at < NEW_FOR
        # After a reboot only the clock can tell when probation ends, so the agent loses one that spans both.
        is_lost = is_new and change.at < self.machine.clock.booted_at and change.clock_error != self.machine.clock.error
        self.is_on_probation = bool(is_new and not is_lost)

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
    def has_no_main_server(self):
        return not self.state_is_lost and not self._incumbents()

    @property
    def serves_what_is_stored(self):
        """Whether the host file that is in force and the key file describe the servers that are in service."""
        file = self.wishes.in_force
        is_as_stored = file.port == self.machine.public_port_of(self.program) and file.mistake not in BAD_ARGUMENTS
        has_a_stray_key = self.wishes.may_take_their_key and not self.program.key_file
        return is_as_stored and not has_a_stray_key and not self.is_forgotten and file.has_second == self.has_a_second

    @property
    def has_a_second(self):
        return SECOND in self._state().incumbents()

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
        return any(map(_has_a_replaced_model, self._incumbents().values()))

    def _note_the_owners_wish(self, name, is_done):
        if is_done and self.is_known:
            self.is_stopped = name == "stop"
        else:  # either is right, so long as the host keeps to it
            is_stored = any(server.stopped for server in self._state().servers.values())
            self.is_stopped = is_stored or bool(self.machine.held)

    def _look_for_a_change(self):
        programs = (self.machine.program_for(service_of(name)) for name in NAMES)
        program = next(filter(None, programs), None)
        had_an_incumbent = not self.is_forgotten
        if program or self._incumbents():
            self.is_forgotten = False
        elif self._was_handed_back():
            self.is_forgotten = True
            self.is_stopped = False
        old = self.program
        self.program = program or self._current_program() or old
        identity = (self.program.commit, self.program.flaw)
        is_new = identity not in self._served and had_an_incumbent
        self._served.add(identity)
        if old is None or old.argv == self.program.argv:
            return None
        self.is_on_probation = is_new
        self.last_change = Change(old, self.program, self.machine.clock.now, self.machine.clock.error, is_new)
        return self.last_change

    def _door_may_lose_its_key(self):
        command = self.news.command
        return command and not command.file.api_key and (command.begins_anew or not self.program.key_file)

    def _was_handed_back(self):
        was_started = any(isinstance(record, TheirStart) for record in self.machine.records)
        return (was_started or self.machine.theirs.is_taken_over) and self.is_known and not self._incumbents()

    def _incumbents(self):
        return {name: generation for name, generation in self._state().incumbents().items() if name in NAMES}

    def _current_program(self):
        return self._first_program(self._incumbents().values())

    def _earlier_program(self):
        state = self._state()
        earlier = [state.generations[number] for name in self._incumbents() for number in state.servers[name].previous]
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
