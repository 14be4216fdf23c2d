"""The task that has a host send a test message."""

import pytest

from tests.lab.inbox import Inbox


def test_a_host_with_no_notifier_says_how_to_get_one(local):
    assert "Add a `notify` block" in local.run("notify", expect=1).err
    local.write(notify={"type": "command", "command": ["true"]})
    assert local.run("notify", "--json", expect=1).json["fix"] == "Run `invoke provision --host box`."
    assert not local.root.exists()


@pytest.mark.slow
def test_the_host_tries_each_notifier_that_it_has_stored(local):
    with Inbox() as inbox:
        local.environment["HOOK"] = inbox.discord
        notifiers = [{"type": "webhook", "url_from": {"env": "HOOK"}}, {"type": "slack", "url": inbox.slack}]
        local.write(notify=notifiers, groups=["all"])
        local.run("provision")
        local.settle()
        history = (local.root / "history.jsonl").read_text()
        inbox.received.clear()

        assert "notifier 2 (slack): would send" in local.run("notify", "--dry").out
        assert inbox.received == []
        document = local.run("notify", "--group", "all", "--json", host=False).json["hosts"]["box"]
        assert [(each["type"], each["sent"]) for each in document["notifiers"]] == [("discord", True), ("slack", True)]
        assert document["differs"] is False
        assert inbox.titles == ["**box: a test message**", "box: a test message"]

        inbox.refuse(503, inbox.discord)
        local.write(notify=notifiers[:1])
        result = local.run("notify", expect=1)
        assert "notifier 1 (discord): failed (503)\n  Fix: " in result.out and "notifier 2 (slack): sent" in result.out
        assert "are not those in its file" in result.err and "s3cret" not in result.out + result.err

        inbox.mend()
        del local.environment["HOOK"]
        assert "could not be compared" in local.run("notify").err
    assert (local.root / "history.jsonl").read_text() == history
    assert not any(local.root.glob("private/outbox/*"))
