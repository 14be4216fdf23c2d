"""Who is an owner, and what the page is told, with no browser."""

import time

import pytest

from llamawright.agent.door import usage
from llamawright.agent.door.record import Key, is_an_owners, key_changes
from llamawright.agent.door.usage import Request
from llamawright.agent.operations.describe import news_of
from llamawright.agent.store.history import Outcome, Run
from llamawright.door import keys


def keys_of(**settings):
    return [Key(f"{name}'s", name=name, **each) for name, each in settings.items()]


@pytest.mark.parametrize(
    ("settings", "owners"),
    [
        ({"me": {}}, ["me"]),
        ({"kid": {}, "default": {}}, ["default"]),
        ({"kid": {}, "me": {}}, []),
        ({"default": {}, "me": {"owner": True}, "you": {"owner": True}}, ["me", "you"]),
        ({"default": {"owner": False}}, []),
        ({"default": {"models": ("chat",)}}, []),
    ],
)
def test_which_keys_are_an_owners(settings, owners):
    listed = keys_of(**settings)
    assert [key.name for key in listed if is_an_owners(key, listed)] == owners


def test_a_plan_says_whose_key_becomes_an_owners():
    changes = key_changes(keys_of(default={}, me={}), keys_of(default={}, me={"owner": True}))
    assert changes == ["make the door's key `default` an ordinary one", "make the door's key `me` an owner's"]


@pytest.mark.parametrize(
    ("address", "headers", "is_the_owner"),
    [
        ("127.0.0.1", {"Host": "localhost:8000"}, True),
        ("::ffff:127.0.0.1", {"Host": "127.0.0.1:8000"}, True),
        ("::1", {"Host": "[::1]:8000"}, True),
        ("192.0.2.7", {"Host": "localhost:8000"}, False),
        ("127.0.0.1", {"Host": "llama.lan"}, False),
        ("127.0.0.1", {"Host": "127.0.0.1:8000", "X-Forwarded-For": "192.0.2.7"}, False),
        ("", {}, False),
    ],
)
def test_with_no_key_the_owner_is_whoever_is_at_the_host(address, headers, is_the_owner):
    assert keys.is_at_the_host(headers, address) == is_the_owner


def test_a_ledger_that_follows_the_files_agrees_with_one_that_reads_them_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr(usage, "LARGEST_FILE", 2000)
    ledger, now = usage.Ledger(tmp_path, last=3), time.time()
    for number in range(1, 81):
        usage.append(tmp_path, Request(now - 1 + number / 100, ("me", "you")[number % 2], "chat", speed=number))
        if number % 3 == 0 and not 20 < number < 60:  # it also sleeps through several rotations
            while not ledger.catch_up(2):
                pass
            assert ledger.usage(2) == usage.read(tmp_path, 2, last=3) and ledger.speeds == {"chat": number}
    mine = ledger.usage(2, "me")
    assert list(mine.keys) == ["me"] and mine.models["chat"].requests == 39
    assert [each.speed for each in mine.last] == [74, 76, 78] and ledger.usage(2, "") == usage.Usage()


def test_a_crash_is_bad_news_and_its_end_is_good():
    def told(headline, verdict, cause):
        outcome = Outcome("chat", verdict, cause)
        [news] = news_of(Run("watch", [headline], outcomes=[outcome], alert="crashed", headline=headline))
        return news.headline, news.tone, news.detail

    assert told("`chat` crashed", "failed", "It ended.\nMore.") == ("`chat` crashed", "bad", "It ended.")
    assert told("`chat` is well again", "unchanged", "This is over.") == ("`chat` is well again", "good", "")


def test_servers_that_a_run_left_alone_are_no_news():
    def servers_told(verdict):
        return [news.server for news in news_of(Run("provision", [], outcomes=[Outcome("a", verdict), Outcome("b")]))]

    assert (servers_told("promoted"), servers_told("unchanged")) == (["a"], [""])
