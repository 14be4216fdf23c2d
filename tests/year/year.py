"""One host's year: events happen to it, and after each the promises are checked."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tests.year import accidents, promises
from tests.year.clock import DAY, MINUTE
from tests.year.edges import joined_to
from tests.year.host_file import PORT, THEIR_PORT, HostFile
from tests.year.kills import run_until_killed
from tests.year.machine import Machine
from tests.year.owner import Owner
from tests.year.server import FLAW_FLAG
from tests.year.watcher import INTERVAL
from tests.year.witness import Witness

DAYS_BETWEEN_CHECKS = 10  # the timer's are daily, but nine in ten find nothing to do
LEAST_WATCHING = 2 * MINUTE
MENDS = (
    ("read_only_disk", False),
    ("full_disk", False),
    ("wrong_clock", 0),
    ("traffic", False),
    ("other_work", False),
    ("upstream_down", False),
    ("notifier_down", False),
    ("put_models_back", False),
)


@dataclass(frozen=True)
class Kind:
    """What sort of host it is."""

    has_systemd: bool
    fits_two: bool
    has_door: bool = False
    has_named_keys: bool = False  # at the door, one for each of the household
    has_key: bool = True  # from the start
    is_often_off: bool = False
    takes_over: bool = False  # its first provision replaces the owner's own server


@contextmanager
def new_year(folder, kind):
    """Yield a year whose host has just been provisioned."""
    year = Year(folder, kind)
    with year.machine.disk.mounted():
        try:
            year.begin()
            yield year
        finally:
            year.machine.watcher.end()


class Year:
    def __init__(self, folder, kind):
        self.kind = kind
        self.machine = Machine(folder, kind.has_systemd, kind.has_door, kind.has_named_keys)
        file = HostFile(api_key=kind.has_key or None, port=THEIR_PORT if kind.takes_over else PORT)
        self.owner = Owner(self.machine, kind, file)
        self.witness = Witness(self.machine)
        self.events = []  # each a name and its arguments, from which the year can be replayed
        self.counts = Counter()

    def begin(self):
        with joined_to(self.machine):
            if self.kind.takes_over:
                self.machine.theirs.start_by_hand()
            self.command("provision", "yes")
            assert self.machine.is_serving, "\n".join(self.machine.story)
            self._judge()

    def happen(self, name, *arguments):
        self.events.append((name, *arguments))
        self.machine.tell(f"EVENT {name} {arguments}")
        with joined_to(self.machine):
            if hasattr(accidents, name):
                happened = getattr(accidents, name)(self.machine, *arguments) is not False
            else:
                happened = getattr(self, name)(*arguments) is not False
            if happened:
                self.witness.note_event(name)
                self.counts[arguments[0] if name == "command" else name] += 1
            self._judge()

    def edit(self, what):
        """Leave out one that would give the main server a new name and a new port at once, and so make it another."""
        file = self.owner.file.edited(what)
        if file.name != self.witness.name and {file.port} != self.witness.wishes.ports:
            return False
        self.owner.file = file
        return True

    def lose_state(self, how):
        """The process may end first, and `recover` then has only the stored settings to go by."""
        return self.witness.serves_what_is_stored and accidents.damage(self.machine, accidents.STATE_FILES, how)

    def start_their_server(self):
        is_ours = THEIR_PORT in self.witness.wishes.ports and not self.witness.has_no_main_server
        return not is_ours and self.machine.theirs.start_by_hand()

    def command(self, name, *flags):
        with self.witness.command(name, flags, self.owner.file) as command:
            command.failure = self.owner.run(name, flags, self.witness.name)

    def check(self):
        self.machine.agents.check()

    def kill(self, name, effects, is_a_power_cut, *flags):
        machine = self.machine
        work = machine.agents.check if name == "check" else partial(self.owner.run, name, flags, self.witness.name)
        with self.witness.command(name, flags, self.owner.file, is_killed=True):
            effect = run_until_killed(machine, work, effects)
            if effect is None:
                return False
            machine.tell(f"KILLED before: {effect}")
            machine.agents.mourn()
            if is_a_power_cut:
                accidents.reboot(machine)
            machine.agents.run_waiting()
        return True

    def minutes(self):
        """Let the watch look, ever less often, until all that takes time has come true."""
        clock = self.machine.clock
        began = clock.now
        self.witness.begin_to_wait()
        while True:
            self.machine.watcher.pass_time(max(INTERVAL, (clock.now - began) / 6))
            self._judge()
            waited = clock.now - began
            has_seen_enough = waited >= LEAST_WATCHING and not self.witness.has_more_to_see(waited)
            if has_seen_enough and promises.are_fulfilled(self.witness, waited):
                self.witness.wishes.settle()
                return

    def days(self, count):
        self.minutes()
        while count > 0:
            self.machine.leap(min(count, DAYS_BETWEEN_CHECKS) * DAY)
            self.machine.watcher.pass_time(INTERVAL)
            self.check()
            self._judge()
            self.witness.note_check()
            self.minutes()
            promises.due_work_happens(self.witness, self.kind.is_often_off)
            count -= DAYS_BETWEEN_CHECKS

    def days_unchecked(self, count):
        self.minutes()
        self.machine.leap(count * DAY)

    def start_afresh(self):
        """Do as the errors say when the state is lost."""
        if self.witness.is_known:
            return False
        self.edit("mended")
        if self.witness.state_is_lost:
            self.command("recover")
            self._judge()
        if self.witness.is_forgotten:
            self.command("provision", "yes")
            self._judge()
        return True

    def new_years_eve(self):
        """Mend what only the owner can. The host must then find its own way to the newest commit."""
        for name, argument in MENDS:
            getattr(accidents, name)(self.machine, argument)
        self.witness.note_event("mending")
        self.machine.upstream.commit(None, age=7 * DAY)  # for a host that must begin again
        self.edit("mended")
        self.start_afresh()
        if self.witness.is_stopped:
            self.command("start")
            self._judge()
        if self.witness.model_was_replaced() and not self.kind.fits_two:
            self.command(
                "provision", "yes", "no_way_back"
            )  # as its error says, since the new file cannot be tried beside the old
            self._judge()
        if self.witness.wishes.has_a_missed_window or FLAW_FLAG in self.witness.program.argv:
            self.command("provision", "yes")
            self._judge()
        self.machine.upstream.commit(None)
        self.days(40 if self.kind.is_often_off else 20)
        promises.the_host_has_caught_up(self.witness)

    def _judge(self):
        self.machine.door.serve_the_household()
        self.witness.catch_up()
        for promise in promises.AT_ALL_TIMES:
            promise(self.witness)
