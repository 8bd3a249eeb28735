"""How an executor ends: by `shutdown`, by Ctrl-C, when Python exits, or when nothing refers to it any more."""

import atexit
import sys
import weakref
from typing import Protocol

from muster.executor.dispatcher import Dispatcher


class Cancellable(Protocol):
    def cancel(self) -> object: ...


class Lifetime:
    """It does not refer to its executor, which can so be collected while its calls go on."""

    def __init__(self, dispatcher: Dispatcher, is_named: bool) -> None:
        self.is_shut_down = False
        self.unfinished: weakref.WeakSet[Cancellable] = weakref.WeakSet()
        self._dispatcher, self._is_named = dispatcher, is_named
        atexit.register(self._at_exit)
        dispatcher.on_release = lambda: atexit.unregister(self._at_exit)

    def shut_down(self, wait: bool, cancel: bool = False) -> None:
        self.is_shut_down = True
        for each in list(self.unfinished) if cancel else ():
            each.cancel()
        self._dispatcher.close()
        if wait:
            self._dispatcher.wait_until_released()

    def leave(self, is_interrupted: bool) -> None:
        """Ctrl-C cancels the calls, or leaves a named executor's to go on."""
        try:
            if not is_interrupted:
                self.shut_down(wait=True)
                return
        except KeyboardInterrupt:
            self._abandon()
            raise
        self._abandon()

    def _abandon(self) -> None:
        self.shut_down(wait=False, cancel=not self._is_named)
        self._dispatcher.drop_held_back()

    def _at_exit(self) -> None:
        is_interrupted = getattr(sys, "last_type", None) is KeyboardInterrupt
        try:
            if is_interrupted or not self._is_named:
                self.leave(is_interrupted)
        finally:
            self._dispatcher.wait_until_sent()
            self._dispatcher.files.close()
