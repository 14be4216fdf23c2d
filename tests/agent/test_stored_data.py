"""What a released version wrote must open whole in every later one. The samples are never regenerated."""

import json

import pytest

from llamawright.agent.errors import Failure
from llamawright.agent.notify.outbox import stored_notifiers
from llamawright.agent.store import codec, history
from llamawright.agent.store.applied import load_setup
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.remote import record
from tests.lab.controller import CHECKOUT

SAMPLES = sorted((CHECKOUT / "tests/fixtures").glob("format-*"))


def holds(loaded, written):
    if isinstance(written, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(loaded) == len(written) and all(map(holds, loaded, written))
    return loaded == written


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda folder: folder.name)
def test_nothing_is_lost(folder):
    layout = Layout(folder)
    assert holds(codec.plain(load_state(layout)), json.loads(layout.state.read_text()))
    assert holds(codec.plain(load_setup(layout)), json.loads(layout.setup.read_text()))
    lines = [json.loads(line) for line in layout.history.read_text().splitlines()]
    assert lines and holds(codec.plain(history.read(layout.history)), lines)
    assert parse_host(Document(folder / "box.yaml")).spec == load_setup(layout).spec


@pytest.mark.parametrize("notes", sorted((CHECKOUT / "tests/fixtures").glob("*/controller/box/notes.json")))
def test_the_controllers_notes_and_the_notifiers_open(notes, monkeypatch):
    monkeypatch.setattr(record, "user_data_folder", lambda: notes.parents[2])
    assert holds(codec.plain(record.Record("box").notes), json.loads(notes.read_text()))
    layout = Layout(notes.parents[2])
    assert holds(codec.plain(stored_notifiers(layout)), json.loads(layout.notifiers.read_text())["notifiers"])


def test_a_host_of_a_later_release_is_refused(make_host):
    layout = make_host().layout
    written = json.loads((SAMPLES[0] / "state.json").read_text())
    layout.state.write_text(json.dumps(written | {"name": "box", "release": "0.10.0"}))
    with pytest.raises(Failure, match=r"has llamawright 0\.10\.0"):
        make_host()


def test_the_history_is_read_from_its_end_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "READ_AT_ONCE", 50)
    path = tmp_path / "history.jsonl"
    runs = [history.Run("watch", ['"alert": ""'], at=number, alert="down" * (number % 2)) for number in range(6)]
    for run in runs:
        history.append(path, run)
        path.write_bytes(path.read_bytes() + b'{"torn')
    assert (history.read(path), history.read(path, last=2)) == (runs, runs[-2:])
    assert history.read_alerts(path, 100) == runs[1::2]
