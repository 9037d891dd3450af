"""Progress lines with the time left, for logs and terminals alike."""

import logging
import time
from collections.abc import Iterable, Iterator

logger = logging.getLogger("keras_googlenet")

SECONDS_BETWEEN_LINES = 30


class Meter:
    """Logs how far a job has come, now and then. A short job logs nothing."""

    def __init__(self, title: str, total: int) -> None:
        self.title, self.total, self.done = title, total, 0
        self.started = self.logged = time.monotonic()

    def advance(self) -> None:
        self.done += 1
        now = time.monotonic()
        if self.done == 1:  # The first step pays for tracing, which says nothing about the rest.
            self.started = self.logged = now
        elif now - self.logged > SECONDS_BETWEEN_LINES and self.done < self.total:
            self.logged = now
            logger.info(
                "%s: %d%%, %s left", self.title, 100 * self.done // self.total, self.time_left()
            )

    def time_left(self) -> str:
        each = (time.monotonic() - self.started) / max(self.done - 1, 1)
        minutes, seconds = divmod(round(each * (self.total - self.done)), 60)
        return (
            f"{minutes // 60} h {minutes % 60} min"
            if minutes >= 60
            else f"{minutes} min {seconds} s"
        )


def track[Item](items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    meter = Meter(title, total)
    for item in items:
        yield item
        meter.advance()
