"""The state machine by which Hypothesis chooses a year's events."""

import math

from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.year.accidents import DAMAGE
from tests.year.clock import DAY, HOUR
from tests.year.host_file import MISTAKES, THEIR_PORT
from tests.year.upstream import FLAWS
from tests.year.year import Kind, new_year

STEPS = 48
DAYS_IN_A_YEAR = 365
# About how many effects each has, so that a kill can land anywhere in it.
EFFECTS = {"rebuild": 220, "check": 180, "provision": 220, "rollback": 70, "gc": 35, "stop": 35, "restart": 50}
# What may go wrong in a takeover.
SNAGS = {
    "nothing": [],
    "their server cannot start again": [("delete_their_binary",)],
    "ours cannot start": [("edit", "bad flag")],
    "ours fails in the switch": [("edit", "bad setting that errs")],
    "ours fails its probation": [("edit", "bad setting that crashes")],
}


def one_of(*choices):
    return st.sampled_from(choices)


commits = one_of(None, None, None, None, *FLAWS)
edits = one_of(None, "settings", "model", "name", "engine", "generated key", "given key", "our port")
flags = one_of((), (), (), (), ("force",), ("cut_requests",), ("no_way_back",), ("unmeasured_speed",))
seldom = one_of(False, False, True)
# What follows an event: the next at once, or minutes of watching, or days.
pauses = one_of(None, None, None, 0, 0, 0, 2, 9, 18, 40)
steps_it_lasts = one_of(1, 2, 3, 5)


class Rules(RuleBasedStateMachine):
    """`folder` is the year's own. `exits` ends what it mounts, and `years` gets the year as it begins."""

    def __init__(self, folder, exits, years, **fixed):
        super().__init__()
        self._has_door = fixed["has_door"]
        self._begin = lambda kind: exits.enter_context(new_year(folder, Kind(**fixed, **kind)))
        self._years = years
        self._ends = {}  # the steps left until each

    @initialize(
        fits_two=st.booleans(),
        has_key=seldom,
        is_often_off=seldom,
        takes_over=seldom,
        salt=st.integers(0, 2**32),
    )
    def provision_a_host(self, salt, **kind):
        assume(salt)  # Hypothesis begins with the simplest run, which is one event over and over
        self.year = self._begin(kind)
        self._years.append(self.year)

    @rule(edit=edits, flags=flags, yes=st.booleans(), pause=pauses)
    def provision(self, edit, flags, yes, pause):
        self._step(pause, *_edit(edit), ("command", "provision", *flags, *["yes"] * yes))

    @rule(
        mistake=one_of(*MISTAKES),
        edit=edits,
        command=one_of("provision", "provision", "rebuild"),
        lasts=steps_it_lasts,
        pause=pauses,
    )
    def edit_badly(self, mistake, edit, command, lasts, pause):
        events = [("edit", "second in")] if mistake == "flag of the second" else []
        events += [("edit", f"bad {mistake}"), *_edit(edit), ("command", command)]
        self._step(pause, *events, end=("edit", "mended"), lasts=lasts)

    @rule(
        alone=st.booleans(),
        command=one_of(("provision",), ("provision", "yes"), ("provision", "yes"), ("rebuild",)),
        pause=pauses,
    )
    def add_or_comment_out_a_server(self, alone, command, pause):
        """If the edit comes `alone`, all else in the host file was applied just before."""
        edit = "second out" if self.year.owner.file.has_second else "second in"
        self._step(pause, *[("command", "provision")] * alone, ("edit", edit), ("command", *command))

    @rule(snag=one_of(*SNAGS), flags=one_of(("yes",), ("yes",), ("yes",), ()), pause=pauses)
    def take_over(self, snag, flags, pause):
        """Ours leaves their port first, if it has it."""
        leave = [("edit", "our port"), ("command", "provision")] * (self.year.owner.file.port == THEIR_PORT)
        move = [("start_their_server",), *SNAGS[snag], ("edit", "their port"), ("command", "provision", *flags)]
        self._step(pause, *leave, *move, end=("edit", "mended"), lasts=0)

    @rule(is_there=one_of(True, True, False), days=one_of(9, 40))
    def regular_client(self, is_there, days):
        self._step(days, ("regular_client", is_there))

    @rule(flaw=commits, flags=flags, pause=pauses)
    def rebuild(self, flaw, flags, pause):
        self._step(pause, ("commit", flaw), ("command", "rebuild", *flags))

    @rule(flaw=commits, days=one_of(4, 9, 18))
    def commit(self, flaw, days):
        self._step(days, ("commit", flaw))

    @rule(name=one_of("rollback", "rollback", "gc", "status", "restart", "start", "recover"), pause=pauses)
    def command(self, name, pause):
        self._step(pause, ("command", name))

    @rule(lasts=steps_it_lasts, pause=pauses)
    def stop(self, lasts, pause):
        self._step(pause, ("command", "stop"), end=("command", "start"), lasts=lasts)

    @rule(victim=one_of(*EFFECTS), where=one_of(*range(1, 101)), is_a_power_cut=st.booleans(), edit=edits, pause=pauses)
    def kill(self, victim, where, is_a_power_cut, edit, pause):
        work = {
            "provision": _edit(edit or "settings"),
            "rebuild": [("commit", None)],
            "check": [("commit", None), ("days_unchecked", 8)],
        }
        effects = math.ceil(EFFECTS[victim] * where / 100)
        consent = ["yes"] if victim == "provision" else []
        self._step(pause, *work.get(victim, ()), ("kill", victim, effects, is_a_power_cut, *consent))

    @rule(event=one_of(("crash",), ("ail", "frozen"), ("ail", "stuck"), ("ail", "erring")), pause=pauses)
    def fault_of_the_server(self, event, pause):
        self._step(pause, event)

    @rule(
        event=one_of(("passing_error",), ("long_request", 300, False), ("long_request", 1400, True)),
        pause=one_of(None, None, 0),
    )
    def client(self, event, pause):
        self._step(pause, event)

    @rule(
        name=one_of("reboot", "kill_the_watch", "upgrade_kernel", "upgrade_libc", "delete_build", "check"), pause=pauses
    )
    def accident(self, name, pause):
        with_it = [("kill_the_door",)] if self._has_door and name in ("kill_the_watch", "check") else []
        self._step(pause, *with_it, (name,))

    @rule(name=one_of("full_disk", "read_only_disk", "older_cpu"), lasts=steps_it_lasts, pause=pauses)
    def trouble_of_the_machine(self, name, lasts, pause):
        self._step(pause, (name, True), end=(name, False), lasts=lasts)

    @rule(name=one_of("traffic", "other_work", "upstream_down", "notifier_down"), lasts=steps_it_lasts, pause=pauses)
    def trouble_around_it(self, name, lasts, pause):
        self._step(pause, (name, True), end=(name, False), lasts=lasts)

    @rule(how=one_of("deleted", "half written"), as_new=st.booleans(), lasts=steps_it_lasts, pause=pauses)
    def spoil_the_model(self, how, as_new, lasts, pause):
        self._step(pause, ("spoil_model", how), end=("put_models_back", as_new), lasts=lasts)

    @rule(seconds=one_of(HOUR, -HOUR, 40 * DAY, -40 * DAY, 3650 * DAY, -3650 * DAY), lasts=steps_it_lasts, pause=pauses)
    def set_the_clock_wrong(self, seconds, lasts, pause):
        self._step(pause, ("wrong_clock", seconds), end=("wrong_clock", 0), lasts=lasts)

    @rule(how=one_of(*DAMAGE), both=one_of(False, False, True), lasts=one_of(1, 2), pause=pauses)
    def damage_the_state(self, how, both, lasts, pause):
        if both:
            self._step(pause, ("lose_state", how), end=("start_afresh",), lasts=lasts)
        else:
            self._step(pause, ("damage_state", how))

    def _step(self, pause, *events, end=None, lasts=0):
        self._end_what_is_due()
        for event in events:
            self.year.happen(*event)
        if end:
            self._ends[end] = lasts
        if pause == 0:
            self.year.happen("minutes")
        elif pause:
            self.year.happen("days", pause)

    def _end_what_is_due(self):
        for end in list(self._ends):
            self._ends[end] -= 1
            if self._ends[end] < 0:
                del self._ends[end]
                self.year.happen(*end)


def see_out(year):
    """Let the rest of the year pass, and destroy the host, whatever state it is in."""
    year.happen("new_years_eve")
    days_left = math.ceil(DAYS_IN_A_YEAR - year.machine.clock.now / DAY)
    if days_left > 0:
        year.happen("days", days_left)
    last_troubles = ([], [("full_disk", True)], [("lose_state", "deleted")], [("lose_state", "truncated")])
    for event in last_troubles[len(year.events) % len(last_troubles)]:
        year.happen(*event)
    year.happen("command", "destroy")


def _edit(what):
    return [("edit", what)] if what else []
