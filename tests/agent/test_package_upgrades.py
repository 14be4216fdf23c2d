"""What a package upgrade does to running processes, and when they are renewed."""

import os
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from llamawright.agent.schedule import timing
from llamawright.agent.servers import activity, needs, transitions
from llamawright.agent.services import needrestart
from llamawright.agent.services.background import Background
from llamawright.agent.services.systemd import Systemd
from llamawright.agent.spec import RebuildSpec
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.records import Observation, WatchRecord
from llamawright.agent.store.state import Server, load_state
from llamawright.agent.system import commands, libraries, packages
from llamawright.agent.watch import maintenance, renewal
from tests.lab import cards
from tests.lab.controller import CHECKOUT

SAMPLE = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return tmp_path / "bin"


@pytest.fixture
def outdated(make_host, monkeypatch):
    """Makes a host whose one server runs on a replaced library. `restarted` lists the restarts."""

    def make(**settings):
        host = make_host(**settings)
        host.state.generations["1"], host.state.servers["chat"], host.restarted = SAMPLE, Server(current="1"), []
        monkeypatch.setattr(transitions, "restart", lambda host, name: host.restarted.append(name))
        return host

    monkeypatch.setattr(Background, "pid", lambda self, service: os.getpid() if service == "server-chat" else None)
    monkeypatch.setattr(libraries, "are_outdated", lambda pid, root: True)
    monkeypatch.setattr(packages, "manager_is_busy", lambda: False)
    monkeypatch.setattr(timing, "driver_awaiting_reboot", lambda: None)
    return make


@pytest.mark.parametrize(
    ("mode", "file", "is_outdated"),
    [
        ("r-xp", "/usr/lib/x86_64-linux-gnu/libc.so.6 (deleted)", True),
        ("r-xp", "/opt/rocm 6/lib/libamdhip64.so.6 (deleted)", True),
        ("r-xp", "/usr/lib/x86_64-linux-gnu/libc.so.6", False),
        ("r--s", "/opt/models/a.gguf (deleted)", False),
        ("r-xp", "/memfd:jit (deleted)", False),
        ("r-xp", "/opt/ours/builds/1/bin/llama-server (deleted)", False),
    ],
)
def test_only_replaced_code_of_a_package_counts(monkeypatch, mode, file, is_outdated):
    maps = f"7f2259fed000-7f225a150000 {mode} 00028000 00:76 1477669                    {file}\n"
    monkeypatch.setattr(libraries, "read_text", lambda path: maps)
    assert libraries.are_outdated(1, Path("/opt/ours")) == is_outdated


def test_with_no_door_a_server_in_use_is_left_alone_for_a_week_at_most(outdated, monkeypatch):
    host = outdated()
    monkeypatch.setattr(timing, "machine_is_in_use", lambda host, seconds: True)
    assert renewal.servers_that_may_restart(host) == []
    assert timing.delay_of(host.layout, "restart").reason == "the machine is in use"
    next_week = time.time() + timing.LONGEST_DELAY
    monkeypatch.setattr(time, "time", lambda: next_week)
    assert renewal.servers_that_may_restart(host) == ["chat"]


def test_a_restart_keeps_to_the_window(outdated, monkeypatch):
    host = outdated(rebuild=RebuildSpec(window="02:00-05:00"))
    monkeypatch.setattr(timing, "machine_is_in_use", lambda host, seconds: False)
    for is_within, names in ((False, []), (True, ["chat"])):
        monkeypatch.setattr(timing, "is_within", lambda *_, answer=is_within: answer)
        assert renewal.servers_that_may_restart(host) == names


@pytest.mark.parametrize(
    ("is_empty", "lack", "reason"),
    [(False, None, "always had a request open"), (True, "its model is gone", "might not start again")],
)
def test_it_cuts_no_request_and_stops_nothing_that_might_not_start(outdated, monkeypatch, is_empty, lack, reason):
    host = outdated()
    monkeypatch.setattr(activity, "emptied", contextmanager(lambda *_: (yield is_empty)))
    monkeypatch.setattr(needs, "why_it_would_not_start", lambda *_: lack)
    renewal.renew(host, ["chat"])
    assert host.restarted == [] and reason in timing.delay_of(host.layout, "restart").reason


def test_a_gpu_server_is_not_stopped_under_libraries_that_do_not_match_the_driver(make_host, tools, monkeypatch):
    cards.program(tools, "nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    monkeypatch.setattr(needs, "what_it_lacks", lambda *_: None)
    on_a_gpu = replace(SAMPLE, engine=replace(SAMPLE.engine, backend="cuda"))
    assert "do not match the driver" in needs.why_it_would_not_start(make_host(), on_a_gpu)


def test_the_watch_waits_for_the_upgrade_to_end_and_then_tries_at_intervals(outdated, monkeypatch):
    host, detached = outdated(), []
    monkeypatch.setattr(maintenance, "_detach", lambda host, *words: detached.append(words))
    monkeypatch.setattr(time, "monotonic", lambda: 1000)
    watch, seen = maintenance.Maintenance(), WatchRecord(servers={"chat": Observation(os.getpid())})
    for is_busy, tries in ((True, 0), (False, 1), (False, 1)):
        monkeypatch.setattr(packages, "manager_is_busy", lambda answer=is_busy: answer)
        watch.see_to(host, seen)
        assert detached == [("renew", "--if-outdated")] * tries


@pytest.mark.parametrize(
    "complaint",
    [
        "Failed to connect to system scope bus via local transport: Connection refused",
        "Failed to get properties: Connection reset by peer",
        "Failed to get properties: Transport endpoint is not connected",
    ],
)
def test_a_server_is_not_taken_for_dead_while_systemd_restarts_itself(make_host, tools, monkeypatch, complaint):
    """The complaints are those of systemd 257 during `daemon-reexec`."""
    monkeypatch.setattr(commands, "SECONDS_BETWEEN_TRIES", 0)
    cards.program(tools, "systemctl", f"if mkdir {tools}/once 2>/dev/null; then echo {complaint}; exit 1; fi; echo 42")
    host = make_host()
    assert Systemd(host.layout, host.setup).pid("server-chat") == 42


def test_the_exemption_comes_before_needrestart_does_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(needrestart, "SETTINGS", tmp_path / "needrestart/conf.d")
    monkeypatch.setattr(needrestart, "DPKG", tmp_path)
    for prefix in ("llamawright-a", "llamawright-b"):
        needrestart.exempt(prefix)
    needrestart.forget("llamawright-a")
    assert [file.name for file in needrestart.SETTINGS.iterdir()] == ["zz-llamawright-b.conf"]
    needrestart.forget("llamawright-b")
    assert list(tmp_path.iterdir()) == []
