"""What all the parts of a broker share: its settings as they are now, and word that something has changed."""

import logging
import secrets

from muster import config
from muster.commits import Bell
from muster.daemon import Life
from muster.errors import ConfigError
from muster.vo import SharedBroker

log = logging.getLogger("broker")


class Office:
    def __init__(self, life: Life, shared: bool) -> None:
        self.life = life
        self.shared = SharedBroker(life.home) if shared else None
        self.edition = secrets.token_hex(8)
        """Changes whenever a match may have another answer, other than by its caller's own ads or by load."""
        self.news = Bell()
        self._watch = config.Watch(life.home.config_file)
        self._watch.changed()
        self.settings = config.load(life.home.config_file)

    def refresh(self) -> None:
        """Take up an edit of `muster.toml`. While the file is wrong, the last good settings hold."""
        if self._watch.changed():
            try:
                self.settings = config.load(self.life.home.config_file)
            except ConfigError as error:
                log.warning("%s", error)
            else:
                self.changed()

    def changed(self) -> None:
        self.edition = secrets.token_hex(8)
        self.news.ring()
