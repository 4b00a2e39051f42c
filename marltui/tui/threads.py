"""Blocking calls, off the UI thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

from marltui.errors import one_line

T = TypeVar("T")

THREAD_NAME = "dashboard"


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Unlike with `asyncio.to_thread`, a read that hangs on NFS can't hold up quitting."""
    future: Future[T] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

    Thread(target=call, name=THREAD_NAME, daemon=True).start()
    return await asyncio.wrap_future(future)


async def or_why_not(function: Callable[..., T], *arguments: object) -> T | str:
    """The result from a thread, or the reason that there is none."""
    try:
        return await in_thread(function, *arguments)
    except Exception as error:  # a config that was edited by hand can raise anything
        return one_line(error)
