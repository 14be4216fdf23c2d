"""Simulated time, which passes only when somebody waits."""

MINUTE = 60
HOUR = 3600
DAY = 86400
NEW_YEAR = 1_798_761_600  # 2027


class Clock:
    def __init__(self):
        self.now = 0.0  # the true seconds since the year began
        self.booted_at = 0.0
        self.error = 0.0  # how far ahead the machine's wall clock is

    def time(self):
        return NEW_YEAR + self.now + self.error

    def time_ns(self):
        self.now += 1e-5  # jobs are named by it, so no two readings may be the same
        return int(self.time() * 1e9)

    def monotonic(self):
        return self.now - self.booted_at
