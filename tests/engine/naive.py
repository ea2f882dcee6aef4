"""A slow reading of the policy language that shares no code with the engine: rule by rule, from the source data."""

import json
import re
from fractions import Fraction

ORDER = ["allow", "audit", "sanitize", "pending_approval", "deny"]
MISSING = object()


def glob_matches(glob, name):
    if glob.startswith("*.") and "*" not in glob[2:] and name == glob[2:] != "":
        return True
    return re.fullmatch(".*".join(map(re.escape, glob.split("*"))), name, re.S) is not None


def number(value):
    return Fraction(str(value)) if type(value) in (int, float) else None


def same(a, b):
    return number(a) == number(b) if number(a) is not None else type(a) is type(b) and a == b


def clause_holds(clause, arguments):
    op, operand = clause["op"], clause["value"]
    if arguments is None:
        return False
    if clause["path"] == "$":
        value = json.dumps(arguments, separators=(",", ":"), ensure_ascii=False)
    else:
        value = arguments.get(clause["path"][2:], MISSING)
    if op in ("eq", "in"):
        return any(same(value, choice) for choice in (operand if op == "in" else [operand]))
    if op in ("gt", "lt"):
        return number(value) is not None and (value > operand if op == "gt" else value < operand)
    return isinstance(value, str) and bool(operand in value if op == "contains" else re.search(operand, value))


def fact(op, operand, value):
    spelled = Fraction(value) if isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d+)?", value) else None
    if op in ("gt", "lte"):
        amount = spelled if spelled is not None else number(value)
        return None if amount is None else (amount > operand) == (op == "gt")
    if isinstance(value, dict):
        return None
    if any(same(value, choice) for choice in operand):
        return True
    other_type = [str(choice) == str(value) for choice in operand]
    return None if any(other_type) else False


def condition(path, operators, arguments, restricts):
    [(name, operand)] = operators.items()
    negated, op = name.startswith("not_"), name.removeprefix("not_")
    if arguments is None:
        facts = [None]
    else:
        value = arguments.get(path.removeprefix("arguments."))
        facts = []
        for item in (value or [None]) if isinstance(value, list) else [value]:
            known = None if item is None else fact(op, operand, item)
            if item is None:
                facts.append(None if negated else False)
            else:
                facts.append(None if known is None else known != negated)
    if restricts:
        return True if True in facts else None if None in facts else False
    return all(facts)


def rule_holds(rule, call, arguments):
    verdict, stage, tool = rule["verdict"], call["stage"], call["tool"]
    restricts = verdict in ("deny", "pending_approval")
    names = [tool, *(re.findall(r"^mcp__(.+?)__(.+)$", tool) and [tool[5:].replace("__", ".", 1)])]
    globs = rule.get("tool_name_glob", ["*"])
    globs = globs + [re.sub(r"^mcp__([^*]+?)__(.+)", r"\1.\2", glob) for glob in globs]
    results = [
        rule.get("enabled", True),
        rule.get("stage", "all") in ("all", "call", stage),
        any(glob_matches(glob, name) for glob in globs for name in names),
    ]
    if skill := rule.get("skill_name_glob"):
        owners = [call["skill"], *re.findall(r"^([^.]+)\..", names[-1])]
        results.append(skill == "*" or any(glob_matches(skill, owner) for owner in owners if owner))
    if agent := rule.get("agent_scope"):
        absent = True if agent == "*" else None if restricts else False
        results.append(glob_matches(agent, call["agent"]) if call["agent"] else absent)
    results += [clause_holds(clause, arguments) for clause in rule.get("args_match", {}).get("clauses", [])]
    results += [condition(path, ops, arguments, restricts) for path, ops in rule.get("when", {}).items()]
    return False if False in results else None if None in results else True


def decide(policy, call):
    """The verdict, the rule and the shadow verdict, at stage `response` or `mcp`."""
    arguments = call["arguments"] if isinstance(call["arguments"], dict) else None
    results, shadowed = [], []
    for rule in sorted(policy["rules"], key=lambda rule: rule.get("priority", 0)):
        holds = rule_holds(rule, call, arguments)
        if holds is False:
            continue
        if rule.get("shadow"):
            if not any(certain for _, certain in shadowed):
                shadowed.append((rule["verdict"], holds))
            continue
        results.append((rule["verdict"], rule["label"]))
        if holds:
            break
    else:
        results.append((policy["default_verdict"], None))
    verdict, label = max(results, key=lambda result: ORDER.index(result[0]))
    if policy["shadow_mode"] and verdict in ("deny", "pending_approval"):
        return "audit", label, verdict
    return verdict, label, max((would for would, _ in shadowed), key=ORDER.index, default=None)
