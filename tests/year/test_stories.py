"""Short stories on the simulated machine: those that seeded years were cut down to, and a busy machine's."""

from dataclasses import replace

import pytest

from llamawright.agent.store.programs import argv_of
from llamawright.agent.store.state import load_state
from tests.year import accidents
from tests.year.clock import DAY
from tests.year.edges import joined_to
from tests.year.host_file import SECOND
from tests.year.household import CLIENTS
from tests.year.replay import replay
from tests.year.year import Kind, new_year

pytestmark = pytest.mark.system

HOST = Kind(has_systemd=True, fits_two=False)
REBOOT = ("older_cpu", False)
LOSE_THE_STATE = ("lose_state", "emptied")
STORIES = {
    "recover keeps a stopped server stopped": [
        ("command", "stop"),
        LOSE_THE_STATE,
        ("start_afresh",),
        ("command", "rebuild"),
    ],
    "recover leaves no server stopped that it has forgotten": [
        ("command", "stop"),
        LOSE_THE_STATE,
        ("delete_build",),
        ("new_years_eve",),
    ],
    "a server that recover has forgotten is still down": [
        ("command", "stop"),
        ("spoil_model", "deleted"),
        ("command", "start"),
        ("minutes",),
        LOSE_THE_STATE,
        ("delete_build",),
        ("new_years_eve",),
    ],
    "a renamed server keeps its key, though no build is left": [
        LOSE_THE_STATE,
        ("upgrade_kernel",),
        ("edit", "name"),
        ("delete_build",),
        ("new_years_eve",),
    ],
    "recover takes no half-written model for proved": [
        LOSE_THE_STATE,
        ("spoil_model", "half written"),
        ("start_afresh",),
        ("days", 9),
    ],
    "a server that went unwatched is not taken for hung": [
        LOSE_THE_STATE,
        ("days", 9),
        ("long_request", 1400, True),
        ("start_afresh",),
        ("minutes",),
    ],
    "a jump of the clock ends no probation": [
        ("commit", "crashes in service"),
        ("command", "rebuild"),
        ("wrong_clock", 40 * DAY),
        ("minutes",),
    ],
    "one error so far is no calm": [
        ("commit", "errs in service"),
        ("command", "rebuild"),
        ("command", "stop"),
        ("days", 9),
        ("command", "start"),
        ("days", 9),
    ],
    "no reminder waits behind its alert": [
        ("notifier_down", True),
        ("spoil_model", "deleted"),
        ("days", 2),
        REBOOT,
        ("notifier_down", False),
        ("minutes",),
    ],
    "nor behind the end of another": [
        ("notifier_down", True),
        ("spoil_model", "half written"),
        ("minutes",),
        REBOOT,
        ("minutes",),
        ("put_models_back", True),
        ("minutes",),
        REBOOT,
        ("notifier_down", False),
        ("minutes",),
    ],
    "an end that the disk refused hides no relapse": [
        ("spoil_model", "half written"),
        REBOOT,
        ("minutes",),
        ("read_only_disk", True),
        ("put_models_back", True),
        ("minutes",),
        ("spoil_model", "deleted"),
        ("read_only_disk", False),
        REBOOT,
        ("minutes",),
    ],
}
KEYLESS = replace(HOST, has_key=False)
ROOMY = replace(HOST, fits_two=True)
PROVISION = ("command", "provision")
AGREE = ("command", "provision", "yes")
ADD_THE_SECOND = [("edit", "second in"), PROVISION]
MOVE_TO_THEIR_PORT = [("start_their_server",), ("edit", "their port")]
# Each has its own kind of host.
STORIES_OF_EDITS = {
    "a failed probation keeps the key that was added": (
        KEYLESS,
        [("edit", "generated key"), ("edit", "bad setting that crashes"), PROVISION, ("minutes",)],
    ),
    "a rollback keeps the key that was added": (KEYLESS, [("edit", "given key"), PROVISION, ("command", "rollback")]),
    "a rollback keeps the new port": (HOST, [("edit", "their port"), PROVISION, ("command", "rollback")]),
    "a key changes though another server is rejected": (
        HOST,
        [("edit", "second in"), ("edit", "bad flag of the second"), ("edit", "given key"), PROVISION],
    ),
    "a door has a key if a server has one": (replace(HOST, has_door=True), [("minutes",)]),
    "a door that only lacks a new speed is not called broken on a read-only disk": (
        replace(HOST, has_door=True),
        [LOSE_THE_STATE, ("start_afresh",), ("read_only_disk", True), ("minutes",)],
    ),
    "a door leads to its server after a takeover that fails in service": (
        replace(HOST, has_door=True),
        [*MOVE_TO_THEIR_PORT, ("edit", "bad setting that errs"), AGREE, ("minutes",)],
    ),
    "the owner's server comes back after a move that fails": (
        HOST,
        [*MOVE_TO_THEIR_PORT, ("edit", "bad flag"), AGREE, ("minutes",)],
    ),
    "the owner's server is not stopped for a trial if it cannot start again": (
        HOST,
        [*MOVE_TO_THEIR_PORT, ("delete_their_binary",), AGREE],
    ),
    "a takeover keeps the key": (replace(KEYLESS, takes_over=True), [("minutes",)]),
    "and so does a move to another port after it": (
        replace(KEYLESS, takes_over=True),
        [("edit", "our port"), PROVISION],
    ),
    "recover keeps a key that a failed provision added": (
        KEYLESS,
        [
            ("edit", "generated key"),
            ("edit", "bad flag"),
            PROVISION,
            LOSE_THE_STATE,
            ("start_afresh",),
            REBOOT,
            ("minutes",),
        ],
    ),
    "recover takes no engine settings that were never applied": (
        HOST,
        [LOSE_THE_STATE, ("edit", "engine"), ("start_afresh",), ("days", 9)],
    ),
    "recover keeps a server stopped that is renamed in the host file, beside a new one": (
        HOST,
        [("edit", "second in"), ("edit", "name"), ("command", "stop"), LOSE_THE_STATE, ("start_afresh",), PROVISION],
    ),
    "and one whose new name was provisioned while it was stopped": (
        HOST,
        [("edit", "name"), ("command", "stop"), PROVISION, LOSE_THE_STATE, ("start_afresh",), PROVISION],
    ),
    "a stopped server that is handed back can take over again": (
        replace(HOST, takes_over=True),
        [("command", "stop"), ("command", "rollback"), ("new_years_eve",)],
    ),
    "no port is handed back to a server that cannot start": (
        replace(ROOMY, takes_over=True),
        [("command", "rollback"), ("delete_their_binary",), AGREE, ("command", "rollback")],
    ),
    "a takeover that fails changes no key, and so cuts no request": (
        HOST,
        [("edit", "given key"), PROVISION, ("traffic", True), *MOVE_TO_THEIR_PORT, AGREE],
    ),
    "a key that a full disk refused does not turn up later": (
        KEYLESS,
        [("full_disk", True), ("edit", "generated key"), PROVISION, ("minutes",), ("full_disk", False), ("days", 9)],
    ),
    "destroy stops a server that is commented out, though the state is lost": (
        replace(HOST, has_systemd=False),
        [*ADD_THE_SECOND, ("edit", "second out"), LOSE_THE_STATE, ("command", "destroy")],
    ),
    "a build that was rolled back is made again if nothing else is left": (
        HOST,
        [("upgrade_libc",), ("command", "rollback"), ("delete_build",), ("crash",), ("minutes",)],
    ),
    "an alert ends though its server was renamed by a provision that failed": (
        ROOMY,
        [
            ("spoil_model", "deleted"),
            ("minutes",),
            ("edit", "model"),
            ("edit", "name"),
            ("edit", "second in"),
            ("edit", "bad flag of the second"),
            PROVISION,
            ("minutes",),
        ],
    ),
    "a change that follows a bad build at once does not end its probation": (
        KEYLESS,
        [("commit", "hangs in service"), ("command", "rebuild"), ("edit", "name"), PROVISION, ("minutes",)],
    ),
    "the timer builds nothing from a provision that failed": (
        HOST,
        [("edit", "bad flag"), ("edit", "engine"), PROVISION, ("days", 9)],
    ),
    "a server that is commented out goes on serving": (HOST, [*ADD_THE_SECOND, ("edit", "second out"), PROVISION]),
    "and no rebuild removes it": (HOST, [*ADD_THE_SECOND, ("edit", "second out"), ("command", "rebuild")]),
    "the model of a removed server stays": (HOST, [*ADD_THE_SECOND, ("edit", "second out"), AGREE, ("days", 9)]),
    "a new server restarts no other": (HOST, ADD_THE_SECOND),
    "no message quotes the log": (HOST, [("edit", "bad flag"), PROVISION]),
    "yes cuts no request": (ROOMY, [("traffic", True), ("edit", "settings"), AGREE]),
    "force stops nothing that cannot start again": (
        HOST,
        [("spoil_model", "deleted"), ("edit", "model"), ("command", "provision", "force")],
    ),
    "a regular client puts off no rebuild for ever": (
        replace(HOST, is_often_off=True),
        [("regular_client", True), ("days", 40)],
    ),
    "the owner hears of a rebuild that misses its window": (HOST, [("edit", "bad window"), PROVISION, ("days", 40)]),
}


@pytest.mark.parametrize("story", STORIES)
def test_the_promises_are_kept(story, tmp_path):
    year, broken = replay(tmp_path, HOST, STORIES[story])
    assert broken is None, "\n".join(year.machine.story)


@pytest.mark.parametrize("story", STORIES_OF_EDITS)
def test_the_promises_are_kept_through_edits(story, tmp_path):
    year, broken = replay(tmp_path, *STORIES_OF_EDITS[story])
    assert broken is None, "\n".join(year.machine.story)


def test_recover_takes_up_only_what_has_served(tmp_path):
    edits = [("edit", "engine"), ("edit", "bad path"), PROVISION, ("edit", "second in")]
    year, broken = replay(tmp_path, HOST, [*edits, LOSE_THE_STATE, ("start_afresh",), REBOOT, ("minutes",)])
    assert broken is None
    assert year.witness.program.option == "0"
    assert not any(SECOND in line for line in year.machine.story)


@pytest.mark.parametrize("edit", ["their port", "model", "settings"])
def test_recover_describes_what_runs_and_not_what_was_stored(edit, tmp_path):
    """The first server takes the edit. The second fails, so the settings are not stored."""
    half_applied = [("edit", edit), ("edit", "second in"), ("edit", "bad flag of the second"), PROVISION]
    with new_year(tmp_path, HOST) as year:
        for event in half_applied:
            year.happen(*event)
        machine, served = year.machine, year.witness.program
        assert accidents.damage(machine, accidents.STATE_FILES, "emptied")
        with joined_to(machine):
            assert year.owner.run("recover", (), year.witness.name) is None
        incumbent = load_state(machine.layout).incumbents()["chat"]
        assert argv_of(machine.layout, incumbent) == list(served.argv)
        assert incumbent.model.path == str(served.model) and not incumbent.key


def test_recover_finds_a_server_that_is_commented_out(tmp_path):
    year, broken = replay(tmp_path, HOST, [*ADD_THE_SECOND, ("edit", "second out"), LOSE_THE_STATE, ("start_afresh",)])
    assert broken is None
    assert year.witness.wishes.second


@pytest.mark.parametrize("has_named_keys", [False, True])
def test_a_household_shares_the_door_through_an_update(has_named_keys, tmp_path):
    kind = replace(HOST, has_door=True, has_named_keys=has_named_keys)
    year, broken = replay(tmp_path, kind, [("minutes",), ("edit", "settings"), PROVISION, *[("minutes",)] * 30])
    assert broken is None, "\n".join(year.machine.story)
    assert set(year.machine.door.served) == {client.name for client in CLIENTS}


def chat_of(year):
    state = load_state(year.machine.layout)
    return state.servers["chat"], state.incumbents()["chat"]


def test_a_speed_from_a_busy_machine_is_measured_again_once_it_is_quiet(tmp_path):
    with new_year(tmp_path, HOST) as year:
        _, when_quiet = chat_of(year)
        for event in (("other_work", True), ("edit", "settings"), ("command", "provision"), ("check",)):
            year.happen(*event)
        _, when_busy = chat_of(year)
        assert when_busy.speeds_busy and when_busy.speeds["prompt"] < 0.8 * when_quiet.speeds["prompt"]

        pid = year.machine.in_service.pid
        year.happen("other_work", False)
        year.happen("check")
        _, again = chat_of(year)
        assert not again.speeds_busy and again.speeds == pytest.approx(when_quiet.speeds)
        assert year.machine.in_service.pid == pid


def test_a_speed_from_a_busy_machine_is_no_yardstick(tmp_path):
    with new_year(tmp_path, HOST) as year:
        _, first = chat_of(year)
        for event in (("other_work", True), ("older_cpu", True), ("minutes",)):  # so there is no race
            year.happen(*event)
        server, rebuilt = chat_of(year)
    assert rebuilt.gate_speeds_busy and rebuilt.gate_speeds["prompt"] < 0.8 * first.gate_speeds["prompt"]
    assert [record.standing for record in server.records.values()] == [1, 1]
