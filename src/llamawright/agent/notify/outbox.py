"""Sending each notifier its messages in order, and again if a failure may pass."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from ..errors import Failure
from ..host import Host
from ..spec.request import Notifier
from ..store import codec
from ..store.history import Run
from ..store.records import Fault
from ..system.debug_log import log
from .channels import kind_of, ping, send, stored_notifiers
from .delivery import LONGEST_RETRY_AFTER, Undelivered
from .hints import owners_program
from .messages import Message, message_of
from .queue import MessageQueue, QueuedMessage, recipient_of

FIRST_PAUSE = 60
LONGEST_PAUSE = 3600
MOST_KEPT = 50  # for each notifier
LONGEST_ROUND = 10  # seconds, after which the rest of a notifier's messages wait for the next call


@dataclass(frozen=True)
class _Pause:
    seconds: float = 0
    ends: float = float("-inf")


class Outbox:
    """No method raises. A failure is a warning."""

    def __init__(self) -> None:
        self._queue: dict[Path, MessageQueue] = {}
        self._pauses: dict[str, _Pause] = {}  # by recipient

    def post(self, host: Host, run: Run) -> None:
        """Tell every notifier now, after whatever still waits for it."""
        try:
            notifiers = stored_notifiers(host.layout)
        except Failure as failure:
            host.reporter.warn(f"Nobody could be notified: {failure.cause}")
            return
        message = message_of(host.spec.name, run, owners_program(host.layout))
        queued = QueuedMessage(message, time.time())
        for notifier in notifiers:
            if self._queue_of(host).names(_recipient(notifier)):
                self._keep(host, notifier, queued)
                self._send_what_waits(host, notifier)
            elif failure_to_send := self._attempt(host, notifier, queued.message):
                self._keep(host, notifier, _postponed(queued, failure_to_send))

    def retry(self, host: Host) -> None:
        """Send what waits, ours or a job's, to each notifier whose pause is over."""
        queue = self._queue_of(host)
        queue.save()
        waiting = {recipient_of(name) for name in queue.names()}
        self._pauses = {each: self._pauses.get(each, _Pause()) for each in waiting}
        due = [each for each in sorted(waiting) if self._pauses[each].ends <= time.monotonic()]
        if not due:
            return
        try:
            notifiers = {_recipient(each): each for each in stored_notifiers(host.layout)}
        except Failure:
            return  # they wait until provision has stored the notifiers again
        for recipient in due:
            if recipient in notifiers:
                self._send_what_waits(host, notifiers[recipient])
                continue
            for name in queue.names(recipient):  # it has left the host file
                queue.drop(name)

    def save(self) -> None:
        for queue in self._queue.values():
            queue.save()

    def _queue_of(self, host: Host) -> MessageQueue:
        folder = host.layout.private / "outbox"
        return self._queue.setdefault(folder, MessageQueue(folder))

    def _keep(self, host: Host, notifier: Notifier, queued: QueuedMessage) -> None:
        queue = self._queue_of(host)
        waiting = [queue.read(name) for name in queue.names(_recipient(notifier))]
        if _repeats_an_alert(queued, waiting):
            return
        queue.add(_recipient(notifier), queued)
        names = queue.names(_recipient(notifier))
        if len(names) <= MOST_KEPT:
            return
        # The oldest make way, and alerts last of all, since each is told only once.
        names.sort(key=lambda name: _is_an_alert(queue.read(name)))
        for name in names[:-MOST_KEPT]:
            self._give_up(host, notifier, name)

    def _give_up(self, host: Host, notifier: Notifier, name: str) -> None:
        self._queue_of(host).drop(name)
        host.reporter.warn(f"An undelivered {kind_of(notifier)} notification was dropped.")

    def _send_what_waits(self, host: Host, notifier: Notifier) -> None:
        queue = self._queue_of(host)
        deadline = time.monotonic() + LONGEST_ROUND
        with queue.claimed() as is_ours:
            if not is_ours:
                return
            for name in queue.names(_recipient(notifier)):
                if time.monotonic() > deadline or not self._settle(host, notifier, name):
                    return

    def _settle(self, host: Host, notifier: Notifier, name: str) -> bool:
        """Send or drop one message. Returns False if it has to go on waiting."""
        queue = self._queue_of(host)
        queued = queue.read(name)
        if queued is None:
            self._give_up(host, notifier, name)
            return True
        if 0 < queued.not_before - time.time() <= LONGEST_RETRY_AFTER:
            return False
        failure = self._attempt(host, notifier, _with_its_time(queued))
        if failure is None:
            queue.drop(name)
        elif failure.retry_after:
            queue.write(name, _postponed(queued, failure))
        return failure is None

    def _attempt(self, host: Host, notifier: Notifier, message: Message) -> Undelivered | None:
        """Try once. A failure is returned only if it is worth another try."""
        last_pause = self._pauses.pop(_recipient(notifier), _Pause())
        try:
            send(notifier, message)
        except Undelivered as failure:
            warn_of(host, notifier, failure)
            if failure.may_pass:
                seconds = min(2 * last_pause.seconds or FIRST_PAUSE, LONGEST_PAUSE)
                self._pauses[_recipient(notifier)] = _Pause(seconds, time.monotonic() + seconds)
                return failure
        return None


def warn_of(host: Host, notifier: Notifier, failure: Undelivered) -> None:
    log.warning("the %s notification failed (%s)", kind_of(notifier), failure.cause)
    host.reporter.warn(f"The {kind_of(notifier)} notification failed ({failure.cause}).")


def _recipient(notifier: Notifier) -> str:
    """Name a notifier without its secrets."""
    return codec.fingerprint(notifier)


def _is_an_alert(queued: QueuedMessage | None) -> bool:
    return queued is not None and bool(queued.message.run.get("alert"))


def _repeats_an_alert(queued: QueuedMessage, waiting: list[QueuedMessage | None]) -> bool:
    """A reminder is of no use to an owner who has yet to get the alert."""
    if not _is_an_alert(queued):
        return False
    on_its_topic = [each for each in waiting if each and _topic_of(each) == _topic_of(queued)]
    return bool(on_its_topic) and on_its_topic[-1].message.title == queued.message.title


def _topic_of(queued: QueuedMessage) -> tuple[str, list[str]]:
    """One message ends all of a server's faults."""
    run = queued.message.run
    alert = run.get("alert", "")
    servers = [outcome["server"] for outcome in run["outcomes"]]
    return ("health" if alert in get_args(Fault) else alert), servers


def _postponed(queued: QueuedMessage, failure: Undelivered) -> QueuedMessage:
    if not failure.retry_after:
        return queued
    return replace(queued, not_before=time.time() + failure.retry_after)


def _with_its_time(queued: QueuedMessage) -> Message:
    """Say when a late message was written, so that old news is not taken for new."""
    if abs(time.time() - queued.written_at) < FIRST_PAUSE:
        return queued.message
    moment = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(queued.written_at))
    text = f"{queued.message.text}\nSent late: this is from {moment}."
    return replace(queued.message, text=text.lstrip("\n"))


def notify(host: Host, run: Run) -> None:
    """Send one message for the run. What cannot be delivered now is left for the watch."""
    Outbox().post(host, run)


def heartbeat(host: Host, is_well: bool) -> None:
    """Call each `ping` notifier. It is never repeated, since a late one would be untrue."""
    try:
        notifiers = stored_notifiers(host.layout)
    except Failure:
        return  # its silence is what a dead man's switch reports
    text = f"{host.spec.name}: {'all is well' if is_well else 'something is wrong'}"
    for notifier in notifiers:
        if notifier.kind != "ping":
            continue
        try:
            ping(notifier, is_well, text)
        except Undelivered as failure:
            warn_of(host, notifier, failure)
