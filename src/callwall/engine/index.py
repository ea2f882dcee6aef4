"""From a tool's name to the few rules that can concern it. Rules are compiled when a call first needs them."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from callwall.effects.tools import Tools
from callwall.engine.call import MAX_NAME, STAGES
from callwall.engine.rules import CompiledRule, Occasion, why_skipped
from callwall.engine.shortlist import FEWEST_RULES, Shortlist
from callwall.policy.globs import Globs, ToolNames, spellings, tool_names
from callwall.policy.model import CALL_STAGES, CONTENT_STAGES, Document

if TYPE_CHECKING:
    from callwall.engine.matchers.stateful import Marker

# The cache is emptied past this many rule references, so that ever new tool names cost no memory.
_CACHE_WEIGHT = 400_000
_ENTRY_WEIGHT = 32
_EVERY_TOOL = ("every", "")


class Plan(Struct, frozen=True):
    """What to do for one tool on one occasion."""

    rules: tuple[CompiledRule, ...]
    # Each marker with the rule that must cover the call for it to count, if any.
    markers: "tuple[tuple[Marker, CompiledRule | None], ...]"
    needs_time: bool
    reads_values: bool  # some rule does, so a misspelt name or a mistyped value may matter
    shortlist: Shortlist | None
    counting: tuple[CompiledRule, ...] = ()  # the rules whose markers those are
    acts: bool = False  # the tool is known to run commands or to change files
    described: frozenset[str] = frozenset()  # the names of arguments in its description
    runs_code: bool = False  # from which other tools may be called


class RuleIndex:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.tools = Tools(document.tools or {})
        self._compiled: dict[int, CompiledRule] = {}
        self._globs = [Globs(rule.tools or ("*",)) for rule in document.rules]
        self._names = Counter(rule.id or rule.label for rule in document.rules)
        self._stateful = [order for order, rule in enumerate(document.rules) if rule.enabled and rule.reads_history]
        self._shelves: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for order, rule in enumerate(document.rules):
            for glob in ("*",) if self._globs[order].everything else rule.tools:
                for spelling in spellings(glob):
                    self._shelves[_shelf(spelling)].append(order)
        self.plans: dict[Occasion, dict[ToolNames, Plan]] = {stage: {} for stage in STAGES}
        self.plans["provider"] = {}
        # Tools that the same rules name share one list, so a new name costs nothing for each rule that names none.
        self._shared: dict[tuple[Occasion, frozenset[int]], Plan] = {}
        self._weight = 0

    def covers(self, order: int, tool: ToolNames) -> bool:
        return self._globs[order].match_tool(tool)

    def compiled(self, order: int) -> CompiledRule:
        if order not in self._compiled:
            rule = self.document.rules[order]
            name = rule.id or rule.label
            own_name = name if self._names[name] == 1 else None
            self._compiled[order] = CompiledRule(rule, order, self.document.timezone, own_name, self.tools)
        return self._compiled[order]

    def plan(self, tool: ToolNames, occasion: Occasion) -> Plan:
        plan = self.plans[occasion].get(tool)
        if plan is None:
            plan = self._draw_up(tool, occasion)
            self._weight += _ENTRY_WEIGHT + len(str(tool)) // 8 + len(plan.markers)
            if self._weight > _CACHE_WEIGHT:
                self._weight = 0
                self._shared.clear()
                for plans in self.plans.values():
                    plans.clear()
            if len(tool_names(tool)[0]) <= MAX_NAME:
                self.plans[occasion][tool] = plan
        return plan

    def _draw_up(self, tool: ToolNames, occasion: Occasion) -> Plan:
        shelves = [("any", "")]
        for name in tool_names(tool):
            shelves += [("exact", name), ("first", name.partition(".")[0]), ("last", name.rpartition(".")[2])]
        nearby = {order for shelf in shelves for order in self._shelves.get(shelf, ())}
        naming = frozenset(order for order in nearby if self.covers(order, tool))
        plan = self._shared.get((occasion, naming)) or self._share(occasion, naming)
        if not tool and occasion == "inbound":
            # A request that offers no tool can only overspend.
            plan = replace(plan, rules=tuple(rule for rule in plan.rules if rule.rule.verdict == "cap_cost"))
        if (known := self.tools[tool]).acts or known.keys:
            plan = replace(plan, acts=known.acts, described=known.keys, runs_code=known.runs_code)
        return self._with_markers(plan, tool, occasion) if self._stateful and occasion not in CONTENT_STAGES else plan

    def _share(self, occasion: Occasion, naming: frozenset[int]) -> Plan:
        orders = sorted(naming.union(self._shelves.get(_EVERY_TOOL, ())))
        rules = tuple(self.compiled(order) for order in orders if not why_skipped(self.document.rules[order], occasion))
        needs_time = any(rule.reads_history or rule.rule.reads_clock for rule in rules)
        reads_values = occasion in CALL_STAGES and any(rule.reads_values for rule in rules)
        plan = self._shared[occasion, naming] = Plan(rules, (), needs_time, reads_values, self._shortlist(rules))
        self._weight += len(rules) + 8 * len(naming)
        return plan

    def _shortlist(self, rules: tuple[CompiledRule, ...]) -> Shortlist | None:
        # Merging the rules that cannot be filed with those that can has a cost, too.
        if sum(rule.needs is not None for rule in rules) < max(FEWEST_RULES, len(rules) // 4):
            return None
        shortlist = Shortlist(rules)
        self._weight += shortlist.size
        return shortlist

    def _with_markers(self, plan: Plan, tool: ToolNames, occasion: Occasion) -> Plan:
        stage, covering = "inbound" if occasion == "provider" else occasion, set(plan.rules)
        markers: list[tuple[Marker, CompiledRule | None]] = []
        counting = []
        for rule in map(self.compiled, self._stateful):
            for matcher in rule.stateful:
                marker = matcher.marker(tool, stage)
                if marker and (rule in covering or not matcher.covered_calls_only):
                    markers.append((marker, rule if matcher.covered_calls_only else None))
                    counting.append(rule)
        if not markers:
            return plan
        reads_values = plan.reads_values or (occasion in CALL_STAGES and any(rule.reads_values for rule in counting))
        plan = replace(plan, markers=tuple(markers), counting=tuple(counting))
        return replace(plan, needs_time=True, reads_values=reads_values)


def _shelf(glob: str) -> tuple[str, str]:
    """A part of the name that every match of the glob has: the whole, or its first or last dotted segment."""
    first, last = glob.partition(".")[0], glob.rpartition(".")[2]
    if glob == "*":
        return _EVERY_TOOL
    if "*" not in glob:
        return "exact", glob
    if "*" not in first:
        return "first", first
    return ("last", last) if "*" not in last else ("any", "")
