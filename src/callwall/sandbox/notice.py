"""What is said at the start: what the kernel enforces, and what it does not."""

from collections.abc import Iterator, Sequence
from functools import partial

from callwall.sandbox.layout import Site
from callwall.sandbox.plan import HOME_DEPTH, Layout, Plan
from callwall.sandbox.rules import PathRule, PathRules
from callwall.sandbox.search import KERNELS, is_within, own_globs, parents

_MOST_NAMED = 4


def listed(paths: Sequence[str], layout: Layout, most: int = _MOST_NAMED) -> str:
    """On one line, whatever is in a name."""
    home = layout.home.rstrip("/")
    short = ["~" + path.removeprefix(home) if is_within(path, home) else path for path in paths]
    more = len(short) - most
    return ", ".join(short[:most]).replace("\n", "\\n") + (f" and {more} more" if more > 0 else "")


def notice(policies: Sequence[PathRules], plan: Plan, site: Site, ways: Sequence[str] = ()) -> Iterator[str]:
    """`ways` lead in or out beside the proxy."""
    layout = site.layout
    named = partial(listed, layout=layout)
    writable = {each.path for each in plan.mounts if each.access == "write"} - {*layout.exempt}
    tops = sorted(path for path in writable if writable.isdisjoint(parents(path)))
    network = f"the proxy, and unjudged: {', '.join(ways)}" if ways else "only the proxy"
    places = ", ".join(filter(None, [named(tops, most=len(tops)), "a private /tmp and cache"]))
    yield f"sandboxed. Writable: {places}. Network: {network}"
    if not layout.trees:
        yield f"{layout.cwd} is read-only, since it is too wide to be a project: start in a project's directory"
    if all(policy.in_shadow for policy in policies):
        yield "the policy is in shadow mode: it hides no file, and the proxy refuses no connection for it"
        policies = ()
    elif not any(policy.hides for policy in policies):
        yield "no rule hides a file, so your keys are readable: `extends: coding` hides them"
    rules = [rule for policy in policies for rule in policy.held]
    gaps = {rule: list(_gaps(rule, plan, layout)) for rule in rules}
    if whole := [f"`{rule.rule.name}`" for rule in rules if not gaps[rule]]:
        yield f"the kernel enforces {', '.join(whole)}"
    for rule in filter(gaps.get, rules):
        yield f"the kernel enforces `{rule.rule.name}`, but {'; and '.join(gaps[rule])}"
    for unheld in (each for policy in policies for each in policy.unheld):
        opens = "" if unheld.rule.restricts else ", so it opens nothing"
        yield f"the kernel cannot enforce `{unheld.rule.name}`: {unheld.why}{opens}"
    if others := sum(policy.others for policy in policies):
        yield f"rules that are not about paths ({others}) apply only to calls that a hook or the like reports"
    if site.login:
        yield f"left open, since the agent needs its own login: {named([site.login])}"
    if own := [path for path in layout.programs if any(is_within(path, tree) for tree in layout.trees)]:
        yield f"read-only, since callwall runs from there: {named([p for p in own if {*own}.isdisjoint(parents(p))])}"
    if plan.linked:
        yield f"hidden, but with other hard links that are not: {named(plan.linked)}"
    if plan.relinkable:
        yield f"read-only, but behind a link that can be replaced: {named(plan.relinkable)}"
    if layout.repository and plan.access(layout.repository) == "write":
        yield "git's config and hooks are read-only, so name the branch when you push or pull: `git push origin BRANCH`"


def _gaps(rule: PathRule, plan: Plan, layout: Layout) -> Iterator[str]:
    patterns = [entry for entry, _ in rule.entries() if own_globs(entry)]
    restricting = [entry for entry, opens in rule.entries() if own_globs(entry) and not opens]
    if any(entry.floats for entry in restricting):
        yield f"name patterns match only files that are now in the project, or up to {HOME_DEPTH} levels into ~"
    elif restricting or (patterns and not rule.rule.restricts):
        yield "patterns match only files that exist now"
    elif rule.kind == "reads" and rule.rule.restricts and not rule.is_remainder:
        yield "only for paths that exist now"
    missed = plan.unsearched * any("**" in own_globs(entry) for entry in restricting)
    closed = {entry.directory[0] for entry, opens in rule.entries() if entry.directory and not opens}
    if missed := missed + [f"the sandbox's own {top}" for top in KERNELS if top[1:] in closed]:
        yield f"not in {', '.join(missed)}"
    if absent := plan.absent.get(rule):
        yield f"not for what is absent or a link: {listed(absent, layout)}"
    if unopened := plan.unopened.get(rule):
        yield f"it opens nothing that is absent or a link: {listed(unopened, layout)}"
    if rule.kind == "reads" and rule.rule.restricts and rule.is_remainder:
        yield "the system's directories stay readable"
    if rule.rule.verdict == "pending_approval":
        yield "as a denial, which no approval lifts"
