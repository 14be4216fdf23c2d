"""Today's code against what commit 1de977d promised."""

import json
import re
from dataclasses import fields

import pytest

from llamawright.agent.doctor.findings import Diagnosis, Finding
from llamawright.config.reference import schema_text
from tests.compatibility import pins


def test_no_fingerprint_has_changed():
    released = pins.released("fingerprints")
    for title in pins.moved_behind_a_door():  # which takes a new generation
        released[title] = {
            name: value for name, value in released[title].items() if not re.search("generation|attempt", name)
        }
    assert pins.differences(pins.fingerprints(), released) == []


def test_every_task_flag_default_step_and_lever_is_still_there():
    assert pins.differences(pins.names(), pins.released("names")) == []


def test_every_host_file_key_is_still_there():
    assert set(pins.released("settings")) <= pins.setting_paths(json.loads(schema_text()))


def test_the_keys_of_doctor_which_depend_on_what_runs_here():
    assert {"servers", "unchecked", "findings"} <= {each.name for each in fields(Diagnosis)}
    assert {"id", "severity", "cause", "evidence", "fix", "server"} <= {each.name for each in fields(Finding)}


def test_the_public_names_import():
    from llamawright.tasks import main, ns
    from llamawright.tasks.frame import command

    @command(name="Whom to greet.")
    def greet(context, name="you"):
        pass

    assert callable(main) and "provision" in ns.task_names and greet.help == {"name": "Whom to greet."}


@pytest.mark.slow
def test_every_json_key_is_still_there(local, tmp_path):
    (tmp_path / "mine.jsonl").write_text("".join(f'"Request {number}"\n' for number in range(8)))
    local.write(gate={"tolerance": 50})
    today = pins.documents(local, tmp_path / "mine.jsonl")
    gone = {task: sorted(set(keys) - set(today[task])) for task, keys in pins.released("json-keys").items()}
    assert {task: keys for task, keys in gone.items() if keys} == {}
