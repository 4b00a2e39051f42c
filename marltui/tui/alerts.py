"""Ringing for a run that finishes, fails, stalls or gets a grave finding, on any screen."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping

from marltui.notifications import words_for_end
from marltui.runs.control.status import Status, tally
from marltui.runs.state.records import State
from marltui.runs.studies import StudyFolder
from marltui.tui.feeds.runs import RunsFeed
from marltui.tui.session import Session
from marltui.tui.threads import or_why_not

POLL_SECONDS = 4.0


async def keep_watch(session: Session, feed: RunsFeed) -> None:
    watch = _Watch(feed)
    while True:
        if not isinstance(news := await or_why_not(watch.news), str) and news:
            session.ring(" ".join(news))
        await asyncio.sleep(POLL_SECONDS)


class _Watch:
    def __init__(self, feed: RunsFeed) -> None:
        self._feed, self._earlier = feed, dict[str, Status]()
        self._going: set[str] = set()
        """The sweeps that hadn't ended at the last look."""

    def news(self) -> list[str]:
        now = {name: entry.status for name, entry in self._feed.poll().items()}
        alone = ((self._earlier.get(name), x) for name, x in now.items() if not x.sweep)
        news = [words for old, new in alone if old and (words := _news_of(old, new))]
        self._earlier = now
        return [*news, *self._of_sweeps(now)]

    def _of_sweeps(self, statuses: Mapping[str, Status]) -> Iterator[str]:
        sweeps = defaultdict[str, list[Status]](list)
        for status in statuses.values():
            if status.sweep:
                sweeps[status.sweep].append(status)
        for name, runs in sweeps.items():
            study = StudyFolder(name).read_if_whole() if runs[0].study else None
            if not (study.ended if study else all(run.state.ended for run in runs)):
                self._going.add(name)
            elif name in self._going:
                self._going.remove(name)
                yield f"{name}: {study or tally(runs)}"


def _news_of(old: Status, new: Status) -> str | None:
    if new.state is not old.state and not old.state.ended:
        if new.state.ended and new.state is not State.STOPPED and new.created:
            return words_for_end(new)
        if new.state is State.STALLED:
            return f"{new.id} has stalled."
    known = {each.identity for each in old.findings if each.severity == "error"}
    grave = (x for x in new.findings if x.severity == "error" and x.identity not in known)
    return next((f"{new.id}: {finding}" for finding in grave), None)
