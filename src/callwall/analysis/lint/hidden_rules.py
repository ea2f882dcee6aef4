"""Finds rules that earlier ones hide.

A rule is *hidden* if removing it can change no decision. It is *outranked* if earlier rules take every ordinary
call that it matches, but it could still decide one that is in doubt, or that holds more than it names.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import structs

from callwall.analysis.lint.entries import apart, covers
from callwall.analysis.lint.findings import LintFinding, about
from callwall.analysis.lint.predicates import Implied, Predicate, implied, predicates_of
from callwall.engine.call import STAGES
from callwall.engine.rules import Occasion, why_skipped
from callwall.policy.faults import quoted
from callwall.policy.glob_relations import Wildcards, globs_cover
from callwall.policy.globs import tool_names
from callwall.policy.model import STRICTNESS, WEEKDAYS, Document, Egress, Hours, Rule
from callwall.policy.value_paths import ValuePath

OCCASIONS: tuple[Occasion, ...] = (*STAGES, "provider")
# Of the earlier rules that test one path of one glob, the first and the latest are compared, so that time stays linear.
MAX_COMPARED = 1000
_MOST_PARTS = 20
_DAY, _WEEK = 24 * 60, 7 * 24 * 60  # minutes


class _Entry:
    def __init__(self, rule: Rule, order: int) -> None:
        self.rule, self.order = rule, order
        self.occasions = frozenset(occasion for occasion in OCCASIONS if not why_skipped(rule, occasion))
        self.predicates = predicates_of(rule)
        self.by_path: defaultdict[ValuePath, list[Predicate]] = defaultdict(list)
        for predicate in self.predicates:
            self.by_path[predicate.path].append(predicate)
        self.strictness = STRICTNESS["deny" if rule.verdict == "cap_cost" else rule.verdict]

    def filed_under(self) -> list[Any]:
        """Keys of which a rule must have one to be hidden by this rule."""
        for predicate in self.predicates:
            if predicate.finite:
                return [(predicate.path, key) for key in predicate.keys]
        return [self.predicates[0].path if self.predicates else None]

    def keys(self) -> list[Any]:
        listing = [each for each in self.predicates if each.finite and each.keys]
        return [None, *self.by_path, *((each.path, min(each.keys, key=str)) for each in listing)]


class _Earlier:
    """The rules so far, by tool glob and by what they test, so that few pairs are compared."""

    def __init__(self) -> None:
        self._shelves: dict[str, defaultdict[Any, list[_Entry]]] = {}
        self._wildcards = Wildcards()

    def add(self, entry: _Entry) -> None:
        for glob in entry.rule.tools or ("*",):
            if "*" in glob:
                self._wildcards.add(glob)
            for key in entry.filed_under():
                shelf = self._shelves.setdefault(glob, defaultdict(list))[key]
                shelf.append(entry)
                if len(shelf) > MAX_COMPARED:
                    del shelf[MAX_COMPARED // 2]

    def candidates(self, glob: str, entry: _Entry) -> list[_Entry]:
        covering = self._wildcards.covering(glob)
        if "*" not in glob:
            covering += [name for name in tool_names(glob) if name in self._shelves]
        keys = entry.keys()
        found = {
            other.order: other for outer in covering for key in keys for other in self._shelves[outer].get(key, ())
        }
        return [found[order] for order in sorted(found)]


def find_hidden(document: Document) -> Iterator[LintFinding]:
    denies_offers = document.default_verdict == "deny" or any(
        rule.verdict == "deny" and rule.stage == "all" and not why_skipped(rule, "inbound") for rule in document.rules
    )
    several_with_history = sum(rule.enabled and rule.reads_history for rule in document.rules) > 1
    earlier = _Earlier()
    for order, rule in enumerate(document.rules):
        entry = _Entry(rule, order)
        if not entry.occasions:
            continue
        hiders = _hiders([entry], earlier, denies_offers)
        wholly = bool(hiders) and all(whole for _, whole in hiders)
        # A rule that never fires still counts calls, and other rules may read that history.
        if wholly and several_with_history:
            wholly = all(_counted(rule) <= _counted(other) for other, _ in hiders)
        if hiders := hiders or _hiders(_parts(entry), earlier, denies_offers):
            yield _finding(rule, list({other.position: other for other, _ in hiders}.values()), wholly)
        if not wholly and not rule.shadow:
            earlier.add(entry)


def _hiders(parts: Iterable[_Entry], earlier: _Earlier, denies_offers: bool) -> list[tuple[Rule, bool]]:
    """One for each part and each of its globs, or none at all."""
    hiders = []
    for part in parts:
        for glob in part.rule.tools or ("*",):
            hider = _best_hider(part, earlier.candidates(glob, part), denies_offers)
            if hider is None:
                return []
            hiders.append(hider)
    return hiders


def _parts(entry: _Entry) -> Iterator[_Entry]:
    """The rule once for each entry of its first list, since another rule may take each."""
    rule = entry.rule
    listed = next((each for each in entry.predicates if 1 < len(each.values) <= _MOST_PARTS and not each.negated), None)
    if listed is None:
        return
    for value in listed.values:
        one = structs.replace(listed.written, value=[value])
        clauses, conditions = (
            tuple(one if each is listed.written else each for each in written)
            for written in (rule.clauses, rule.conditions)
        )
        yield _Entry(structs.replace(rule, clauses=clauses, conditions=conditions), entry.order)


def _counted(rule: Rule) -> set[Any]:
    """What the rule adds to history, apart from spend, which is counted with or without it."""
    sequence = rule.sequence
    steps = sequence and ([(step.match, step.egress) for step in sequence.steps], sequence.window_seconds)
    counts = steps and (steps, rule.restricts), rule.total and _sums(rule), rule.unless_after
    return {repr((count, rule.per)) for count in counts if count}


def _best_hider(entry: _Entry, candidates: list[_Entry], denies_offers: bool) -> tuple[Rule, bool] | None:
    """The first rule that hides this one wholly, else the first that outranks it."""
    outranking = None
    for other in candidates:
        level = _implied(entry, other) if entry.occasions <= other.occasions else Implied.NO
        if level and _changes_nothing(entry, other, level, denies_offers):
            return other.rule, True
        if level and outranking is None:
            outranking = other.rule, False
    return outranking


def _implied(entry: _Entry, other: _Entry) -> Implied:
    level = Implied.ALWAYS
    for wide in other.predicates:
        best = None
        for own in entry.by_path.get(wide.path, ()):
            found = implied(own, wide)
            best = max(best, found) if best else found
        if not best:
            return Implied.NO
        level = min(level, best)
    rule, wider = entry.rule, other.rule
    if not (globs_cover(wider.skills, rule.skills) and globs_cover(wider.agents, rule.agents)):
        return Implied.NO
    if not _covers_hours(wider.hours, rule.hours) or (wider.expires or "~") < (rule.expires or "~"):
        return Implied.NO
    level = min(level, _destinations_implied(rule, wider))
    # A permit passes over a call with other effects, and `on_doubt` may leave a doubt to a stricter rule.
    if (
        wider.on_doubt
        or rule.on_doubt
        or any(each.on_effects and not wider.fires_on_doubt for each in wider.conditions)
    ):
        if not wider.fires_on_doubt and _effects_of(wider) and _effects_of(rule) - _effects_of(wider):
            return Implied.NO
        level = min(level, Implied.ORDINARILY) if _effects_of(wider) or level != Implied.ALWAYS else level
    if rule.fires_on_doubt and not globs_cover(wider.agents, ()):
        level = min(level, Implied.DOUBT_TOO if wider.fires_on_doubt else Implied.ORDINARILY)
    return min(level, _history_implied(rule, wider))


def _effects_of(rule: Rule) -> set[str]:
    return {condition.path for condition in rule.conditions if condition.on_effects}


def _covers_hours(wide: Hours | None, narrow: Hours | None) -> bool:
    if wide is None or narrow is None:
        return wide is None
    return wide.timezone == narrow.timezone and not _minutes(narrow) & ~_minutes(wide)


@lru_cache(maxsize=1024)
def _minutes(hours: Hours) -> int:
    """A bit for each minute of the week in which the matcher holds."""
    length = hours.end - hours.start + (_DAY if hours.end <= hours.start else 0)
    opened, week = 0, (1 << _WEEK) - 1
    for day in hours.days or WEEKDAYS:
        opened |= ((1 << length) - 1) << (WEEKDAYS.index(day) * _DAY + hours.start)
    opened = (opened | opened >> _WEEK) & week
    return opened if hours.inside else week ^ opened


def _destinations_implied(rule: Rule, wider: Rule) -> Implied:
    if wider.request or (wider.egress and rule.request):
        return _requests_implied(rule, wider)
    if wider.egress is None or rule.egress is None:
        return Implied.ALWAYS if wider.egress is None else Implied.NO
    (named, _), (taken, excepted) = _sides(rule, rule.egress), _sides(wider, wider.egress)
    same_side = (wider.verdict == "allow") == (rule.verdict == "allow")
    if same_side and (wider.egress == rule.egress or (not excepted and {*named} <= {*taken})):
        return Implied.ALWAYS
    return Implied.ORDINARILY if covers("host_in", taken, named) and apart("host_in", excepted, named) else Implied.NO


def _requests_implied(rule: Rule, wider: Rule) -> Implied:
    if not (own := rule.request):
        return Implied.NO
    if wider.egress:
        taken, excepted = _sides(wider, wider.egress)
        within = covers("host_in", taken, own.host) and apart("host_in", excepted, own.host)
    else:
        assert wider.request
        methods, paths = wider.request.method, wider.request.path
        within = covers("host_in", wider.request.host, own.host)
        within &= not methods or (bool(own.method) and {*own.method} <= {*methods})
        within &= all(_path_covered(path, paths) for path in own.path or ("/**",)) or not paths
    return Implied.ORDINARILY if within else Implied.NO


def _path_covered(path: str, globs: tuple[str, ...]) -> bool:
    return any(glob == path or (glob.endswith("/**") and f"{path}/".startswith(glob[:-2])) for glob in globs)


def _sides(rule: Rule, egress: Egress) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The list that the rule fires on, and its exceptions."""
    return (egress.allow, egress.deny) if rule.verdict == "allow" else (egress.deny, egress.allow)


def _history_implied(rule: Rule, wider: Rule) -> Implied:
    if not wider.reads_history:
        return Implied.ALWAYS
    if wider.per != rule.per or wider.unless_after not in (None, rule.unless_after):
        return Implied.NO
    if wider.cap_cost_cents is not None and (rule.cap_cost_cents is None or rule.cap_cost_cents < wider.cap_cost_cents):
        return Implied.NO
    if wider.total and not (rule.total and _sums(rule) == _sums(wider) and wider.total.over <= rule.total.over):
        return Implied.NO
    if wider.sequence and not _completes_later(rule, wider):
        return Implied.NO
    if not rule.fires_on_doubt:
        return Implied.ALWAYS
    return Implied.DOUBT_TOO if wider.fires_on_doubt else Implied.ORDINARILY


def _sums(rule: Rule) -> tuple[Any, ...]:
    """What a total adds up."""
    summed = rule.total and (rule.total.path, rule.total.window_seconds)
    matchers = rule.stage, rule.tools, rule.skills, rule.agents, rule.clauses, rule.conditions, rule.hours
    return summed, matchers, rule.fires_on_doubt


def _completes_later(rule: Rule, wider: Rule) -> bool:
    if not rule.sequence or not wider.sequence or len(rule.sequence.steps) != len(wider.sequence.steps):
        return False
    return rule.sequence.window_seconds == wider.sequence.window_seconds and all(
        (step.match, step.egress) == (other.match, other.egress) and step.min_count >= other.min_count
        for step, other in zip(rule.sequence.steps, wider.sequence.steps, strict=True)
    )


def _changes_nothing(entry: _Entry, other: _Entry, level: Implied, denies_offers: bool) -> bool:
    rule, wider = entry.rule, other.rule
    if rule.verdict == "cap_cost" and wider.verdict != "cap_cost" and "inbound" in entry.occasions:
        return False  # only caps judge a request that offers no tool
    if denies_offers and {"response", "mcp"} <= entry.occasions and rule.verdict != "cap_cost" and not rule.shadow:
        # An offer is let through if the first rule that is foreseen to decide the call is not a denial.
        unforeseeable = wider.reads_arguments or wider.reads_history or level != Implied.ALWAYS
        if wider.verdict == "deny" and rule.verdict != "deny" and unforeseeable:
            return False
    if level != Implied.DOUBT_TOO:
        return level == Implied.ALWAYS
    # Doubt does not end the search, so the later rule is weighed too. On an offer, a denial may only be put off.
    if "inbound" in entry.occasions and (wider.verdict, wider.stage) == ("deny", "all"):
        return (rule.verdict, rule.stage, rule.shadow) == ("deny", "all", False)
    return other.strictness >= entry.strictness and not (rule.sanitize or rule.shadow)


def _finding(rule: Rule, rules: list[Rule], wholly: bool) -> LintFinding:
    names = tuple(other.name for other in rules)
    listed = " and ".join(quoted(other.name) + (f" (line {other.line})" if other.line else "") for other in rules)
    first = f"rule {listed} is tried first and takes" if len(rules) == 1 else f"rules {listed} are tried first and take"
    if all((other.verdict, other.sanitize) == (rule.verdict, rule.sanitize) for other in rules):
        hint = "remove it: the verdict is the same"
    else:
        hint = f"move it above {quoted(names[0])}, or give it a lower `priority`"
    if wholly:
        return about(rule, "hidden", f"can never fire: {first} every call that it matches", hint, hidden_by=names)
    left = "a value in doubt, a list, a longer script or an offer"
    message = f"can never fire on an ordinary call: {first} each one; only {left} is left"
    return about(rule, "outranked", message, hint, hidden_by=names)
