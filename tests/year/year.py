"""One host's year: events happen to it, and after each the promises are checked."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

from tests.year import accidents, promises
from tests.year.clock import DAY, MINUTE
from tests.year.edges import joined_to
from tests.year.kills import run_until_killed
from tests.year.machine import Machine
from tests.year.owner import Owner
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
        self.machine = Machine(folder, kind.has_systemd, kind.has_door)
        self.owner = Owner(self.machine, kind.fits_two)
        self.witness = Witness(self.machine)
        self.events = []  # each a name and its arguments, from which the year can be replayed
        self.counts = Counter()

    def begin(self):
        with joined_to(self.machine):
            failure = self.owner.run("provision")
            assert failure is None, failure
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
        self.owner.edit(what)

    def command(self, name, *flags):
        with self.witness.command(name, flags) as command:
            command.failure = self.owner.run(name, flags)

    def check(self):
        self.machine.agents.check()
        self._judge()
        promises.the_schedule_goes_on(self.witness)

    def kill(self, name, effects, is_a_power_cut):
        machine = self.machine
        work = machine.agents.check if name == "check" else lambda: self.owner.run(name)
        with self.witness.command(name, (), is_killed=True):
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
                return

    def days(self, count):
        self.minutes()
        while count > 0:
            self.machine.leap(min(count, DAYS_BETWEEN_CHECKS) * DAY)
            self.machine.watcher.pass_time(INTERVAL)
            self.check()
            self.minutes()
            count -= DAYS_BETWEEN_CHECKS

    def days_unchecked(self, count):
        self.minutes()
        self.machine.leap(count * DAY)

    def start_afresh(self):
        """Do as the errors say when the state is lost."""
        if self.witness.is_known:
            return False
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
        self.machine.upstream.commit(None)  # for a host that must begin again
        self.start_afresh()
        if self.witness.is_stopped:
            self.command("start")
            self._judge()
        if self.witness.model_was_replaced() and not self.owner.fits_two:
            self.command("provision", "force")  # as its error says, since the new file cannot be tried beside the old
            self._judge()
        self.machine.upstream.commit(None)
        self.days(20)
        promises.the_host_has_caught_up(self.witness)

    def _judge(self):
        self.witness.catch_up()
        for promise in promises.AT_ALL_TIMES:
            promise(self.witness)
