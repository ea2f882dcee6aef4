"""A program's activity as short lines, for tables of cases."""

import json

from callwall.readers.languages import read_program
from callwall.readers.marks import spelled


def effects(language, source, *, commands=True):
    activity = read_program(language, source)
    found = {f"{use.kind} {spelled(use.path).removeprefix('./')}" for use in activity.uses}
    found |= {f"run {spelled(' '.join(each.words))}" for each in activity.commands if commands and each.program}
    found |= {f"{'send' if each.sends else 'connect'} {each.destination}" for each in activity.connects}
    found |= {f"sql {each.text}" for each in activity.queries} | {f"risk {each.name}" for each in activity.risks}
    found |= {f"call {each.tool} {json.dumps(each.arguments)}" for each in activity.calls}
    return found | ({"doubt"} if activity.doubts else set())


def check(language, source, expected, **options):
    """`expected` lists every effect, with ` | ` between them. After `+`, there may be more."""
    found, wanted = effects(language, source, **options), set(filter(None, expected.removeprefix("+").split(" | ")))
    assert (found & wanted if expected.startswith("+") else found) == wanted, found
