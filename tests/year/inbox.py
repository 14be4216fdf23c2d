"""What the owner believes, having read each message that arrived."""

from collections import Counter

from tests.year.host_file import SECOND
from tests.year.records import UNDECIDED

OF_A_SERVER = ("down", "crashed", "hung", "errors")
BY_HAND = "asked for by hand"
CUT_SHORT = "The run was cut short"


def trouble_in(message):
    """Name an alert's trouble as `Machine.troubles` does."""
    trouble = "server" if message.alert in OF_A_SERVER else message.alert
    return f"second {trouble}" if message.outcome["server"] == SECOND and trouble != "late" else trouble


class Inbox:
    def __init__(self):
        self.verdicts = Counter()
        self.rebuilds_are_stuck = False
        self._open = {}  # the alerts told of in each trouble that is not over, by the trouble and its server
        self._unknown_to_the_host = set()

    @property
    def troubles(self):
        return {trouble for trouble, _ in self._open}

    @property
    def troubles_owed_an_end(self):
        return {trouble for trouble, server in self._open.keys() - self._unknown_to_the_host}

    def excuse_what_is_open(self):
        self._unknown_to_the_host |= self._open.keys()

    def allow_a_reminder(self):
        for told in self._open.values():
            told.clear()

    def read(self, message):
        """Return whether it is news."""
        self.verdicts[f"{message.alert or message.run['action']} {message.verdict}"] += 1
        if message.alert:
            return self._read_alert(message)
        if message.run["action"] == "rebuild" and BY_HAND not in message.run["reasons"]:
            return self._read_unattended_rebuild(message)
        if message.verdict not in UNDECIDED:
            self.rebuilds_are_stuck = False
        return True

    def _read_alert(self, message):
        subject = (trouble_in(message), message.outcome["server"])
        is_excused = subject in self._unknown_to_the_host
        self._unknown_to_the_host.discard(subject)
        if message.verdict != "failed":
            self._open.pop(subject, None)
            return True
        told = self._open.setdefault(subject, set())
        is_news = is_excused or message.alert not in told
        if not message.is_from_before_the_boot:  # or the reminder that a boot allows has yet to come
            told.add(message.alert)
        return is_news

    def _read_unattended_rebuild(self, message):
        was_stuck = self.rebuilds_are_stuck
        if message.outcome["cause"].startswith(CUT_SHORT):
            return True
        self.rebuilds_are_stuck = message.verdict in UNDECIDED
        return message.has_a_verdict or not (was_stuck and self.rebuilds_are_stuck)
