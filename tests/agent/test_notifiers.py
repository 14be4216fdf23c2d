"""What each notifier is sent, and what becomes of a message that cannot be delivered."""

import errno
import time
from dataclasses import replace
from email.utils import formatdate
from pathlib import Path

import pytest

from llamawright.agent.measure.ratios import Ratio
from llamawright.agent.notify import outbox, queue
from llamawright.agent.notify.messages import message_of
from llamawright.agent.notify.outbox import Outbox, heartbeat, notify
from llamawright.agent.operations import notifications
from llamawright.agent.operations.changes import StoreNotifiers
from llamawright.agent.operations.queries import TryNotifiers
from llamawright.agent.spec.request import Notifier
from llamawright.agent.store.history import Outcome, Run
from llamawright.agent.store.stored import twin_of
from tests.lab.inbox import Inbox

SLOWER = Outcome(
    "chat", "rejected", "It got slower.", speeds={"prompt": 40}, ratios={"prompt": Ratio(0.8, 0.7, 0.85, 12)}
)
RUN = Run("rebuild", ["kernel 1 -> 2"], outcomes=[Outcome("other", "promoted"), SLOWER])


def alert(headline, cause="It died.", **more):
    return Run(
        "watch", ["a look"], outcomes=[Outcome("chat", "failed", cause, **more)], alert="down", headline=headline
    )


def kept(host):
    return sorted(host.layout.private.glob("outbox/*"))


@pytest.fixture
def inbox():
    with Inbox() as inbox:
        yield inbox


@pytest.fixture
def host_with(make_host):
    def make(*notifiers):
        host = make_host()
        notifications.apply_notifications(host, StoreNotifiers(notifiers))
        return host

    return make


@pytest.fixture
def host(host_with, inbox):
    return host_with(Notifier("ntfy", inbox.ntfy, token="tk-s3cret"))


class Clock:
    wall = 1_800_000_000.0
    steady = 0.0

    def advance(self, seconds):
        self.wall += seconds
        self.steady += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.wall)
    monkeypatch.setattr(time, "monotonic", lambda: clock.steady)
    return clock


def test_every_notifier_gets_one_message_and_a_broken_one_only_warns(host_with, inbox, tmp_path):
    notifiers = (
        Notifier("webhook", f"{inbox.url}/broken-secret"),
        Notifier("ntfy", inbox.ntfy, token="tk"),
        Notifier("webhook", inbox.webhook),
        Notifier("ping", f"{inbox.ping}/?rid=1"),
        Notifier("command", command=("tee", str(tmp_path / "told"))),
    )
    inbox.refuse(500, f"{inbox.url}/broken-secret")
    host = host_with(*notifiers)
    assert notifications.pending_notifications(host, StoreNotifiers(notifiers)) == []
    assert host.layout.notifiers.stat().st_mode & 0o077 == 0
    notify(host, RUN)
    ntfy, webhook, ping = inbox.received
    headers = [ntfy.headers[name] for name in ("Title", "Authorization", "Priority", "Tags")]
    assert headers == ["box: rebuild rejected", "Bearer tk", "high", "warning"]
    for words in ("Why: kernel 1 -> 2", "It got slower.", "40.0 tokens/s, 0.80", "downtime: 0.0 s"):
        assert words in ntfy.body
    assert ntfy.text == webhook.text == ping.text == (tmp_path / "told").read_text()
    assert list(webhook.json) == ["host", "verdict", "text", "run"]
    assert (webhook.json["verdict"], webhook.json["run"]["action"]) == ("rejected", "rebuild")
    assert (ping.path, ping.query) == ("/ping/fail", {"rid": ["1"]})
    assert host.reporter.warnings == ["The webhook notification failed (500)."]


def test_an_alert_has_only_its_causes_warnings_and_fix():
    message = message_of("box", alert("chat is down", fix="Read its log.", warnings=["Twice."], downtime=3))
    assert message.whole == "box: chat is down\nIt died.\nTwice.\nFix: Read its log."


def test_a_run_gives_its_fix_and_marks_the_speeds_of_a_busy_machine():
    text = message_of("box", replace(RUN, outcomes=[replace(SLOWER, fix="Pin it.", busy=True)])).text
    assert "It got slower.\nFix: Pin it.\n" in text and "of the old version's (measured on a busy machine)" in text
    assert "Fix" not in message_of("box", RUN).text and "busy" not in message_of("box", RUN).text


@pytest.mark.parametrize("kind", ["ntfy", "discord", "slack"])
@pytest.mark.parametrize("filler", ["x", "🦙", "`", "&", "*", "\udcff", "\r\n"])
def test_a_long_message_arrives_with_its_start_and_its_fix(host_with, inbox, kind, filler):
    host = host_with(Notifier(kind, getattr(inbox, kind)))
    notify(host, alert(f"down {filler * 600}", f"It died: {filler * 50_000}", fix="Read its log."))
    (message,) = inbox.received
    assert "box: down" in message.title and "It died: " in message.text and "Fix: Read its log." in message.text


@pytest.mark.parametrize("headline", ["modèle 🦙 est tombé", "=?UTF-8?Q?a?="])
def test_ntfy_shows_any_title_as_it_is_even_with_no_text(host, inbox, headline):
    notify(host, Run("watch", [], headline=headline))
    assert inbox.titles == [f"box: {headline}"] and inbox.received[0].headers["Priority"] == "low"


@pytest.mark.parametrize(("kind", "ending"), [("discord", ""), ("webhook", ""), ("webhook", "/slack")])
def test_a_log_is_only_text_to_discord(host_with, inbox, kind, ending):
    host = host_with(Notifier(kind, f"{inbox.discord}{ending}?thread_id=7&wait=false"))
    notify(host, alert("my_own_chat is down", "@everyone ```` **bold** <@1>"))
    (message,) = inbox.at(inbox.discord)
    title, block, after = message.json["content"].split("```")
    assert (title, after) == ("**box: my\\_own\\_chat is down**\n", "")
    assert block.replace("\u200b", "") == "\n@everyone ```` **bold** <@1>\n"
    assert message.json["allowed_mentions"] == {"parse": []}
    assert message.query == {"thread_id": ["7"], "wait": ["true"]}


@pytest.mark.parametrize("kind", ["slack", "webhook"])
def test_a_log_is_only_text_to_slack(host_with, inbox, kind):
    notify(host_with(Notifier(kind, inbox.slack)), alert("down", '<!channel> & "<@U1>"'))
    (message,) = inbox.received
    assert message.text == 'box: down\n&lt;!channel&gt; &amp; "&lt;@U1&gt;"' and message.json["mrkdwn"] is False


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_message_survives_a_redirect(host_with, inbox, status):
    inbox.refuse(status, f"{inbox.url}/old", {"Location": "/topic"})
    notify(host_with(Notifier("ntfy", f"{inbox.url}/old")), alert("down"))
    assert [each.text for each in inbox.at(inbox.ntfy)] == ["box: down\nIt died."]


@pytest.mark.parametrize(
    ("status", "location", "why"),
    [
        (302, "/login", "redirected to a web page"),
        (303, "/login", "303"),
        (307, "/topic", "too many redirects"),
        (307, "ftp:///nowhere", "redirected to a URL that is not HTTPS"),
    ],
)
def test_a_redirect_that_loses_the_message_is_a_failure(host, inbox, status, location, why):
    inbox.refuse(status, inbox.ntfy, {"Location": location})
    inbox.refuse(200, f"{inbox.url}/login", {"Content-Type": "text/html"})
    notify(host, RUN)
    assert host.reporter.warnings == [f"The ntfy notification failed ({why})."]


@pytest.mark.parametrize("kind", ["discord", "webhook", "ping"])
@pytest.mark.parametrize("url", ["s3cret", "http://[s3cret", "http://127.0.0.1:s3cret/", "http:///s3cret"])
def test_a_url_that_is_none_is_neither_shown_nor_tried_again(host_with, kind, url):
    host = host_with(Notifier(kind, url))
    notify(host, RUN)
    (warning,) = host.reporter.warnings
    assert "its URL" in warning and "s3cret" not in warning and kept(host) == []


@pytest.mark.parametrize("text", ["{", '{"format": 1}', '{"format": 1, "notifiers": [null]}'])
def test_damaged_notifiers_only_warn_and_provision_stores_them_again(host, text):
    for file in (host.layout.notifiers, twin_of(host.layout.notifiers)):
        file.write_text(text)
    notify(host, RUN)
    heartbeat(host, True)
    assert "Nobody could be notified" in host.reporter.warnings[0]
    assert notifications.pending_notifications(host, StoreNotifiers(())) != []


def test_a_heartbeat_goes_only_to_pings_and_only_once(host_with, inbox):
    host = host_with(Notifier("ntfy", inbox.ntfy), Notifier("ping", inbox.ping))
    heartbeat(host, True)
    heartbeat(host, False)
    inbox.refuse(503)
    heartbeat(host, True)
    assert [each.path for each in inbox.received] == ["/ping", "/ping/fail"]
    assert inbox.attempts == 3 and kept(host) == []


@pytest.mark.parametrize(("status", "is_kept"), [(0, True), (429, True), (503, True), (401, False), (404, False)])
def test_only_a_failure_that_may_pass_is_kept(host, inbox, status, is_kept):
    inbox.refuse(status)
    notify(host, RUN)
    assert len(kept(host)) == is_kept and len(host.reporter.warnings) == 1


@pytest.mark.parametrize(
    ("reply", "why", "is_kept"),
    [
        (b"OK", None, False),
        (b'{"ok": true, "text": "not found"}', None, False),
        (b"OK (not found)", "does not know that check", False),
        (b"OK (rate limited)", "too many", True),
        (b'{"ok":false,"msg":"s3cret is not active"}', "did not take", False),
    ],
)
def test_a_refusal_that_comes_with_status_200_is_a_failure(host_with, inbox, reply, why, is_kept):
    host, inbox.reply = host_with(Notifier("ping", inbox.ping)), reply
    (tried,) = notifications.try_each(host, TryNotifiers())
    assert tried.sent == (why is None)
    assert tried.sent or (why in tried.error and "s3cret" not in tried.error)
    notify(host, RUN)
    assert len(kept(host)) == is_kept


@pytest.mark.parametrize(("script", "is_kept"), [("exit 75", True), ("kill -9 $$", True), ("exit 1", False)])
def test_a_command_says_by_its_status_whether_to_try_again(host_with, script, is_kept):
    host = host_with(Notifier("command", command=("sh", "-c", script)))
    notify(host, RUN)
    assert len(kept(host)) == is_kept and len(host.reporter.warnings) == 1


def test_the_watch_sends_what_jobs_left_in_order_and_to_that_notifier_only(host_with, inbox, clock):
    host = host_with(Notifier("discord", inbox.discord, "tk-s3cret"), Notifier("webhook", inbox.webhook))
    inbox.refuse(503, inbox.discord)
    notify(host, alert("first"))
    clock.wall -= 500
    notify(host, alert("second"))
    assert [path.stat().st_mode & 0o777 for path in kept(host)] == [0o600, 0o600]
    assert not any("s3cret" in path.name + path.read_text() for path in kept(host))
    inbox.mend()
    clock.advance(3600)
    Outbox().retry(host)
    assert inbox.titles == ["box: first", "box: second", "**box: first**", "**box: second**"]
    assert "Sent late: this is from 2027-01-1" in inbox.received[-1].text and kept(host) == []


def test_a_new_message_does_not_wait_out_the_pause_and_does_not_overtake(host, inbox, clock):
    box = Outbox()
    inbox.refuse(503)
    box.post(host, alert("down"))
    inbox.mend()
    box.post(host, alert("up"))
    assert [each.text for each in inbox.received] == ["box: down\nIt died.", "box: up\nIt died."]


def test_the_pause_doubles_to_an_hour_and_the_tries_go_on(host, inbox, clock):
    box = Outbox()
    inbox.refuse(503)
    box.post(host, RUN)
    minutes = []
    for minute in range(1, 4 * 24 * 60):
        before = inbox.attempts
        clock.advance(60)
        box.retry(host)
        minutes += [minute] * (inbox.attempts - before)
    assert minutes[:8] == [1, 3, 7, 15, 31, 63, 123, 183] and minutes[-1] > 95 * 60
    inbox.mend()
    clock.advance(3600)
    box.retry(host)
    assert inbox.titles == ["box: rebuild rejected"] and kept(host) == []


@pytest.mark.parametrize("asked", ["600", "599.5", formatdate(Clock.wall + 600, usegmt=True)])
def test_every_process_waits_as_long_as_the_service_asks(host, inbox, clock, asked):
    inbox.refuse(429, headers={"Retry-After": asked})
    notify(host, alert("first"))
    inbox.mend()
    clock.advance(599)
    box = Outbox()
    box.post(host, alert("second"))
    box.retry(host)
    assert inbox.attempts == 1
    clock.advance(1)
    box.retry(host)
    assert inbox.titles == ["box: first", "box: second"]


def test_the_oldest_make_way(host, inbox, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_KEPT", 2)
    inbox.refuse(503)
    for number in range(4):
        notify(host, alert(str(number)))
    inbox.mend()
    Outbox().retry(host)
    assert inbox.titles == ["box: 2", "box: 3"]
    assert "An undelivered ntfy notification was dropped." in host.reporter.warnings


def test_runs_make_way_before_an_older_alert(host, inbox, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_KEPT", 2)
    inbox.refuse(503)
    for run in (alert("down"), RUN, RUN, RUN):
        notify(host, run)
    inbox.mend()
    Outbox().retry(host)
    assert inbox.titles == ["box: down", "box: rebuild rejected"]


@pytest.mark.parametrize(
    "damage", [lambda text: text[:20], lambda _: "null", lambda _: "[]", lambda text: text.replace('"box: lost"', "7")]
)
def test_a_damaged_file_is_dropped_and_costs_no_other(host, inbox, damage):
    inbox.refuse(503)
    notify(host, alert("lost"))
    notify(host, alert("whole"))
    kept(host)[0].write_text(damage(kept(host)[0].read_text()))
    inbox.mend()
    Outbox().retry(host)
    assert inbox.titles == ["box: whole"] and kept(host) == []


def test_what_waits_for_a_notifier_that_has_gone_is_dropped(host, host_with, inbox):
    inbox.refuse(503)
    notify(host, RUN)
    inbox.mend()
    Outbox().retry(host_with(Notifier("webhook", inbox.webhook)))
    assert inbox.received == [] and kept(host) == []


def test_two_processes_never_send_the_same_queued(host, inbox):
    inbox.refuse(503)
    notify(host, RUN)
    inbox.mend()
    with queue.MessageQueue(kept(host)[0].parent).claimed():
        Outbox().retry(host)
    assert inbox.received == [] and len(kept(host)) == 1


def read_only(*_, **__):
    raise OSError(errno.EROFS, "Read-only file system")


def test_on_a_read_only_disk_each_message_still_arrives_once(host, inbox, clock, monkeypatch):
    box = Outbox()
    inbox.refuse(503)
    box.post(host, alert("on disk"))
    monkeypatch.setattr(Path, "unlink", read_only)
    box.post(host, alert("in memory"))
    inbox.mend()
    for _ in range(2):
        clock.advance(3600)
        box.retry(host)
    assert inbox.titles == ["box: on disk", "box: in memory"] and len(kept(host)) == 1
    monkeypatch.undo()
    box.retry(host)
    assert len(inbox.received) == 2 and kept(host) == []


def test_a_message_moves_to_the_disk_once_that_takes_it(host, inbox, monkeypatch):
    box = Outbox()
    inbox.refuse(503)
    with monkeypatch.context() as patch:
        patch.setattr(queue, "replace_file", read_only)
        box.post(host, RUN)
    assert kept(host) == []
    box.retry(host)
    assert len(kept(host)) == 1


def test_a_title_is_in_plain_words_and_a_rollback_names_its_version():
    back = Outcome("chat", "rolled back", generation="4", build="llama.cpp b1001", model="a.gguf")
    message = message_of("box", Run("rollback", ["asked for by hand"], outcomes=[back]))
    assert message.title == "box: `chat` was rolled back"
    assert "to version 4, llama.cpp b1001 with a.gguf" in message.text
    assert message_of("box", Run("rebuild", [], outcomes=[Outcome("chat")])).title == "box: rebuild changed nothing"
