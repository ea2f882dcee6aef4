"""After the program: what it may have left to be run outside. No mount can keep a path from being made."""

import os
from collections.abc import Callable

from callwall.sandbox.disk import Disk
from callwall.sandbox.notice import listed
from callwall.sandbox.plan import Layout
from callwall.sandbox.search import Search, segments


class Leftovers:
    """Made before the program starts."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._settings = self._settings_now()
        self._diversions = [path for path in layout.diversions if not os.path.lexists(path)]

    def settle(self, warn: Callable[[str], None]) -> None:
        """A diversion cannot wait for the user, since a shell's prompt may run git."""
        layout = self._layout
        for path in filter(os.path.lexists, self._diversions):
            said = f"{listed([path], layout)} was made, and could have git run a command outside the sandbox"
            try:
                os.rename(path, aside := f"{path}.refused-{os.urandom(4).hex()}")
                warn(f"{said}: it is now {os.path.basename(aside)}")
            except OSError as error:
                warn(f"{said}. Remove it before you use git, since it could not be renamed: {error.strerror}")
        if new := [path for path, real in self._settings_now().items() if self._settings.get(path) != real]:
            warn(f"new, and obeyed outside the sandbox too, so review: {listed(new, layout, len(new))}")

    def _settings_now(self) -> dict[str, str]:
        """Each with where it leads."""
        search = Search(Disk())
        paths = (path for glob in self._layout.protected for path in search.expand("/", segments(glob)))
        return {path: os.path.realpath(path) for path in paths if os.path.lexists(path)}
