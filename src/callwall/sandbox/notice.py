"""What is said at the start: what the kernel holds, and what it does not."""

from collections.abc import Iterator, Sequence

from callwall.plurals import counted
from callwall.sandbox.layout import Site
from callwall.sandbox.plan import HOME_DEPTH, Plan
from callwall.sandbox.rules import PathRule, PathRules
from callwall.sandbox.search import is_within, own_globs, parents

_MOST_NAMED = 4


def notice(policies: Sequence[PathRules], plan: Plan, site: Site) -> Iterator[str]:
    layout = site.layout

    def listed(paths: Sequence[str]) -> str:
        short = ["~" + path.removeprefix(layout.home) if is_within(path, layout.home) else path for path in paths]
        more = len(short) - _MOST_NAMED
        return ", ".join(short[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")

    writable = {each.path for each in plan.mounts if each.access == "write"} - {*layout.exempt}
    tops = sorted(path for path in writable if writable.isdisjoint(parents(path)))
    yield f"sandboxed. Writable: {listed(tops)}{', ' * bool(tops)}a private /tmp and cache. Network: only the proxy"
    if not layout.trees:
        yield f"{layout.cwd} is too wide to be a project, so it is not writable: start in a project's directory"
    rules = [rule for policy in policies for rule in policy.held]
    gaps = {rule: list(_gaps(rule, listed(plan.absent.get(rule, ())))) for rule in rules}
    if whole := [f"`{rule.rule.name}`" for rule in rules if not gaps[rule]]:
        yield f"the kernel holds {', '.join(whole)}"
    for rule in filter(gaps.get, rules):
        yield f"the kernel holds `{rule.rule.name}`, but {'; and '.join(gaps[rule])}"
    for unheld in (each for policy in policies for each in policy.unheld):
        opens = "" if unheld.rule.restricts else ", so it opens nothing"
        yield f"the kernel cannot hold `{unheld.rule.name}`: {unheld.why}{opens}"
    if others := sum(policy.others for policy in policies):
        yield f"not about paths, so only for calls that are reported, as by a hook: {counted(others, 'rule')}"
    if site.login:
        yield f"left open, since the agent needs its own login: {listed([site.login])}"
    if own := [path for path in layout.programs if any(is_within(path, tree) for tree in layout.trees)]:
        yield f"read-only, since callwall runs from there: {listed([p for p in own if {*own}.isdisjoint(parents(p))])}"
    if plan.linked:
        yield f"hidden, but with other hard links that are not: {listed(plan.linked)}"
    if plan.relinkable:
        yield f"read-only, but behind a link that can be replaced: {listed(plan.relinkable)}"
    if layout.repository and plan.access(layout.repository) == "write":
        yield "git's config and hooks are read-only: run `git config`, `git remote add` and `git push -u` outside"


def _gaps(rule: PathRule, absent: str) -> Iterator[str]:
    patterns = [entry for entry, _ in rule.entries() if own_globs(entry)]
    restricting = [entry for entry, opens in rule.entries() if own_globs(entry) and not opens]
    if any(entry.floats for entry in restricting):
        yield f"its name patterns only for files now in the project, or up to {HOME_DEPTH} levels into ~"
    elif restricting or (patterns and not rule.rule.restricts):
        yield "its patterns only for files that exist now"
    elif rule.kind == "reads" and rule.rule.restricts and not rule.is_remainder:
        yield "only for paths that exist now"
    if any(entry.directory[:1] in (("proc",), ("dev",)) and not opens for entry, opens in rule.entries()):
        yield "not in the sandbox's own /proc and /dev"
    if absent:
        yield f"not for what is absent or a link: {absent}"
    if rule.kind == "reads" and rule.rule.restricts and rule.is_remainder:
        yield "the system's directories stay readable"
    if rule.rule.verdict == "pending_approval":
        yield "as a denial, which no approval lifts"
