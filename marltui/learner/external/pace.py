"""Whether a command has hung. It may show no sign of life within an iteration, however long."""

import time

# A command is overdue once it has been silent for this many times its longest silence so far.
LEEWAY = 3
# A command that only prints can be overdue once it has printed so many times.
LEAST_BURSTS = 3
# Less of a core than this is idle.
BUSY_SHARE = 0.05


class Pace:
    def __init__(self) -> None:
        self._heard = self._busy = self._measured = time.monotonic()
        self._longest = self._cpu_seconds = 0.0
        self._iterations = self._bursts = 0

    def ended_iteration(self) -> None:
        self._hear(time.monotonic())
        self._iterations += 1

    def printed(self, moment: float) -> None:
        self._hear(moment)
        self._bursts += 1

    def was_held(self) -> None:
        """The silence so far was marltui's doing."""
        self._heard = time.monotonic()

    def used(self, cpu_seconds: float) -> None:
        now = time.monotonic()
        if abs(cpu_seconds - self._cpu_seconds) > BUSY_SHARE * (now - self._measured):
            self._busy = now
        self._cpu_seconds, self._measured = cpu_seconds, now

    @property
    def overdue(self) -> float:
        """The seconds overdue. A command that doesn't call `track.log` may be silent while busy."""
        if self._iterations:
            return self._since(self._heard)
        return self.idle if self._bursts >= LEAST_BURSTS else 0.0

    @property
    def idle(self) -> float:
        """The seconds for which the command has been overdue, and has used no processor either."""
        return min(self._since(self._heard), max(self._measured - self._busy, 0.0))

    def _since(self, moment: float) -> float:
        return max(time.monotonic() - moment - LEEWAY * self._longest, 0.0)

    def _hear(self, moment: float) -> None:
        silence, self._heard = moment - self._heard, max(moment, self._heard)
        # The time that the start took stands in only until there is a whole iteration to go by.
        self._longest = silence if self._iterations == 1 else max(self._longest, silence)
