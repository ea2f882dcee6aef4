"""Which of a policy's rules can be asked of a path alone, and what they say of one. The kernel sees no tool call."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from callwall.policy.model import Condition, Document, Rule
from callwall.readers.path_globs import PathEntry
from callwall.readers.paths import PathList, PlacedList, marked_path
from callwall.readers.place import Place
from callwall.sandbox.disk import Disk

Kind = Literal["reads", "writes"]
_CALL_STAGES = ("all", "call", "mcp", "response")
_ALWAYS_KNOWN = ("context.cwd", "context.root", "context.home")  # to a hook, so to the sandbox


class PathRule(Struct, frozen=True, eq=False):
    rule: Rule
    kind: Kind
    lists: tuple[tuple[PlacedList, bool], ...]  # each with whether it is negated

    @property
    def is_remainder(self) -> bool:
        """It speaks of everything but some places, so it does not single out what a program needs in order to run."""
        return all(negated for _, negated in self.lists)

    def entries(self) -> Iterator[tuple[PathEntry, bool]]:
        """Each with whether the rule lets through what it covers."""
        for paths, negated in self.lists:
            yield from ((entry, negated == self.rule.restricts) for entry in paths.entries)

    def matches(self, path: str) -> bool:
        word = marked_path(path)
        facts = ((paths.facts(word)[0], negated) for paths, negated in self.lists)
        return all(self.rule.restricts if fact is None else fact is not negated for fact, negated in facts)


class Unheld(Struct, frozen=True):
    rule: Rule
    why: str


class PathRules:
    """One policy's, in the order in which they are tried. `now` is in the form of a rule's `expires`."""

    def __init__(self, document: Document, place: Place, disk: Disk, agent: str | None, now: str) -> None:
        self.held: list[PathRule] = []
        self.unheld: list[Unheld] = []
        self.others = 0  # restricting rules that are about no path
        self.in_shadow = document.shadow_mode
        closed, permits = document.default_verdict == "deny", True
        for rule in document.rules:
            if not rule.enabled or rule.stage not in _CALL_STAGES or (rule.expires and rule.expires <= now):
                continue
            if rule.egress or rule.request or not _concerns(rule, agent) or not (permits or rule.restricts):
                continue
            left = [each for each in rule.conditions if not _is_known(each)]
            shadow = rule.shadow or document.shadow_mode
            if not any(each.op in ("path_in", "touches", "writes") for each in left):
                if not (left or shadow or _is_narrowed(rule, agent) or rule.verdict == "sanitize"):
                    # It matches every call. After a restriction, which may be another agent's, later ones still count.
                    closed, permits = rule.restricts, False
                    if not closed:
                        break
                on_hosts = any(each.path == "effects.connects" and each.op == "host_in" for each in left)
                if rule.restricts and on_hosts and not any(each.egress for each in document.rules):
                    self.unheld.append(
                        Unheld(rule, "the proxy knows no `effects`, so list the hosts under `egress` too")
                    )
                else:
                    self.others += rule.restricts
            elif why := "it is in shadow mode" if shadow else _obstacle(rule, left, agent):
                self.unheld.append(Unheld(rule, why))
            else:
                lists = tuple((_placed(each, rule, place, disk), each.negated) for each in left)
                self.held.append(PathRule(rule, "reads" if left[0].path == "effects.reads" else "writes", lists))
        # A default says nothing of paths, unless the policy lists those that it permits.
        self._closed = {each.kind for each in self.held if closed and not each.rule.restricts}

    @property
    def hides(self) -> bool:
        return "reads" in self._closed or any(each.kind == "reads" and each.rule.restricts for each in self.held)

    def stop(self, kind: Kind, path: str, needed: bool = False) -> PathRule | bool:
        """The rule that stops this, True if the default does, else False. Only a rule that names it stops `needed`."""
        for each in self.held:
            if each.kind == kind and not (needed and each.is_remainder and each.rule.restricts) and each.matches(path):
                return each if each.rule.restricts else False
        return kind in self._closed and not needed


def _placed(condition: Condition, rule: Rule, place: Place, disk: Disk) -> PlacedList:
    """A link that an earlier run has left must not widen what a rule permits."""
    permits = rule.restricts == condition.negated
    place = replace(place, resolve_links=disk.real_if_fixed if permits else disk.real)
    return PathList(condition.value).at(place, strict=permits)


def _is_known(condition: Condition) -> bool:
    return condition.op == "exists" and condition.path in _ALWAYS_KNOWN


def _concerns(rule: Rule, agent: str | None) -> bool:
    if any(_is_known(each) and each.value == each.negated for each in rule.conditions):
        return False
    if not (rule.agents and agent):
        return True
    from callwall.policy.globs import Globs

    return bool(Globs(rule.agents).match(agent))


def _is_narrowed(rule: Rule, agent: str | None) -> bool:
    """By more than its conditions. A restriction for some agents holds for an unnamed one, as it does in the engine."""
    some_tools = any(globs and "*" not in globs for globs in (rule.tools, rule.skills))
    lapses = not rule.restricts and (rule.expires or (rule.agents and not agent))
    return bool(some_tools or lapses or rule.clauses or rule.hours or rule.reads_history)


def _obstacle(rule: Rule, conditions: list[Condition], agent: str | None) -> str:
    paths = {each.path for each in conditions}
    if rule.verdict == "sanitize":
        return "a mount cannot mask"
    if paths <= {"effects.deletes", "effects.destroys"}:
        return "a mount cannot tell deleting from writing"
    if paths.isdisjoint(("effects.reads", "effects.writes")):
        return "it is about a tool's arguments"
    if len(paths) == 1 and _is_narrowed(rule, agent) and not _is_narrowed(replace(rule, agents=()), agent):
        return "it is for some agents, and no --agent is given"
    return "it has further conditions" if len(paths) > 1 or _is_narrowed(rule, agent) else ""
