"""What all the parts of a broker share: its current settings, and a signal that something has changed."""

import logging
import secrets

from muster.config.settings import ConfigWatch, load_config
from muster.config.vo import SharedBroker
from muster.errors import ConfigError
from muster.runtime.daemon import Lifecycle
from muster.runtime.group_commit import Wakeup

log = logging.getLogger("broker")


class Context:
    def __init__(self, lifecycle: Lifecycle, shared: bool) -> None:
        self.lifecycle = lifecycle
        self.shared = SharedBroker(lifecycle.home) if shared else None
        self.revision = secrets.token_hex(8)
        """Changes whenever a match may have a new answer, except through load or the caller's own ads."""
        self.news = Wakeup()
        self._watch = ConfigWatch(lifecycle.home.config_file)
        self._watch.changed()
        self.settings = load_config(lifecycle.home.config_file)

    def refresh(self) -> None:
        """Take up an edit of `muster.toml`. While the file is wrong, the last good settings hold."""
        if self._watch.changed():
            try:
                self.settings = load_config(self.lifecycle.home.config_file)
            except ConfigError as error:
                log.warning("%s", error)
            else:
                self.changed()

    def changed(self) -> None:
        self.revision = secrets.token_hex(8)
        self.news.notify()
