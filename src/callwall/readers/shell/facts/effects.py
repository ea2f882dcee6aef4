"""The paths that a script or a patch names, and those that it would change: the facts of `touches` and `writes`."""

from collections.abc import Callable
from typing import Any

from callwall.readers.activity import Activity, Use
from callwall.readers.languages import Scope
from callwall.readers.marks import UNKNOWN
from callwall.readers.patches import diff_paths, envelope_paths, is_patch
from callwall.readers.paths import PathList, marked_path
from callwall.readers.place import Place
from callwall.readers.shell import read_script
from callwall.readers.shell.programs.uses import written
from callwall.readers.shell.script import Script
from callwall.readers.work import Unreadable, WorkBudget

MAX_PATHS = 10_000


_ANYTHING = Use(UNKNOWN, "delete")


class Effects:
    def __init__(self, uses: list[Use], place: Place) -> None:
        self.uses = uses
        self._place = place

    def touch_facts(self, paths: PathList, *, strict: bool) -> list[bool | None]:
        return self._facts(self.uses, paths, strict)

    def write_facts(self, paths: PathList, *, strict: bool) -> list[bool | None]:
        return self._facts([use for use in self.uses if use.writes], paths, strict)

    def _facts(self, uses: list[Use], paths: PathList, strict: bool) -> list[bool | None]:
        if not uses:
            return []
        placed = paths.at(self._place, strict=strict)
        named = dict.fromkeys((use.path, use.follows_link) for use in uses)
        return [fact for path, follows_link in named for fact in placed.facts(path, follows_link=follows_link)]


def read_effects(
    source: str | tuple[str, ...], place: Place, shell: bool = False, *, read: Callable[..., Any]
) -> Effects:
    """`read(reader, source)` is the call's cache of readings. A `shell` tool would run a patch as a script."""
    uses: list[Use] = []
    patch = isinstance(source, str) and is_patch(source)
    if isinstance(source, str) and patch:
        uses += written(map(marked_path, envelope_paths(source) + diff_paths(source)))
    if not patch or shell:
        uses += read(_script_uses, read(read_script, source))
    uses = [use for use in uses if use.holds(place.cwd)]
    return Effects(uses if len(uses) <= MAX_PATHS else [*uses[:MAX_PATHS], _ANYTHING], place)


def _script_uses(script: Script) -> list[Use]:
    from callwall.readers.shell.facts.files import CONTAINER
    from callwall.readers.shell.facts.report import report  # a call with no script does not pay for it

    scope = Scope(Activity(), WorkBudget())
    try:
        report(script, scope, plain_code=True)
    except Unreadable as error:
        scope.note(error.doubt)
    uses = [use for use in scope.activity.uses if not use.path.startswith(CONTAINER)]
    return uses + [_ANYTHING] * bool(scope.activity.doubt_on("writes"))
