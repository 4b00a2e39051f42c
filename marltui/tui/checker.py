"""Checking a draft of a new run as it is typed, planning its memory, and launching it.

Hydra and the rest are imported on the threads that use them: they are too slow for the UI's.
"""

import asyncio
from collections.abc import Callable
from threading import Lock
from typing import TYPE_CHECKING, Any

from marltui.config.dotted import flattened
from marltui.runs.home import check_name
from marltui.runs.run import Run
from marltui.runs.state.forecast import Plan
from marltui.tui.draft import Draft
from marltui.tui.session import Session
from marltui.tui.threads import or_why_not

if TYPE_CHECKING:
    from marltui.config.schema import Config

REST_SECONDS = 0.25
RESTS_BEFORE_A_PLAN = 4
"""A plan loads torch, so it waits for a longer pause in the typing than a check does."""
_HYDRA = Lock()  # it composes in a global


class Checker:
    """A string in place of a result says what is wrong."""

    def __init__(self, session: Session, typed: Callable[[], Draft | None]) -> None:
        """`typed` gives the draft as it now is, and None once there is no more to check."""
        self._session, self._typed = session, typed
        self.values: dict[str, Any] = {}
        """The settings of the last draft that was valid."""
        self.last_plan: Plan | str = ""
        self._draft: Draft | None = None
        self._config: Config | str = ""
        self._planned: Config | None = None
        session.start(self._keep_checking)
        session.start(self._keep_planning)

    @property
    def config(self) -> "Config | str | None":
        """The draft's config, or None until what is now typed has been checked."""
        return self._config if self._draft == self._typed() else None

    @property
    def plan(self) -> Plan | str | None:
        return self.last_plan if self._planned and self._planned == self.config else None

    async def _keep_checking(self) -> None:
        resting = self._typed()
        while (typed := self._typed()) is not None:
            if typed == resting != self._draft:
                self._config, self._draft = await or_why_not(_compose, typed), typed
                if not isinstance(self._config, str):
                    self.values = flattened(self._config.plain())
                self._session.repaint()
            resting = self._typed()
            await asyncio.sleep(REST_SECONDS)

    async def _keep_planning(self) -> None:
        rests = 0
        while self._typed() is not None:
            if (config := self.config) is None or isinstance(config, str):
                rests = 0
            elif (rests := rests + 1) > RESTS_BEFORE_A_PLAN and config != self._planned:
                self.last_plan, self._planned = await or_why_not(_plan, config), config
                self._session.repaint()
            await asyncio.sleep(REST_SECONDS)


def _compose(typed: Draft) -> "Config":
    from marltui.config.checks.extras import check_installed
    from marltui.config.composing.compose import compose

    check_name(typed.name or None)
    with _HYDRA:
        config = compose(typed.as_overrides())
    check_installed(config)
    return config


def _plan(config: "Config") -> Plan:
    from marltui.client.jobs import plan

    return plan(config)


def launch_draft(typed: Draft) -> Run:
    from marltui.client.launch import launch

    return launch(_compose(typed), typed.name or None)


def started(run: Run) -> Run:
    from marltui.client.launch import await_start

    await_start(run)
    return run
