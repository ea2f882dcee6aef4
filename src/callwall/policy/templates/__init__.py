"""The policies that `callwall init` starts from, and that `extends` names. `parts/` has what several of them share.

Each template's first line is a comment that says what it is for.
"""

import os

from callwall.errors import UserError
from callwall.policy.faults import did_you_mean, quoted

_DIRECTORY = os.path.dirname(os.path.abspath(__file__))


def template_names(directory: str = "") -> list[str]:
    files = os.listdir(os.path.join(_DIRECTORY, directory))
    return sorted(directory + file.removesuffix(".yaml") for file in files if file.endswith(".yaml"))


def extendable_names() -> list[str]:
    return template_names() + template_names("parts/")


def template_path(name: str) -> str:
    if name not in extendable_names():
        hint = did_you_mean(name, template_names()) or f"the templates are {', '.join(template_names())}"
        raise UserError(f"there is no template {quoted(name)}: {hint}")
    return os.path.join(_DIRECTORY, f"{name}.yaml")


def template_text(name: str) -> str:
    with open(template_path(name), encoding="utf-8") as file:
        return file.read()


def extension_text(name: str) -> str:
    """A policy that takes the template as it is shipped, so that upgrades reach it."""
    return f"""# {template_summary(name)}
#
# `callwall init -t {name} -` prints the template. Rules written here are tried before its rules, and one with the
# label of one of them takes that one's place.
extends: {name}
rules: []
"""


def template_summary(name: str) -> str:
    return template_text(name).partition("\n")[0].lstrip("# ")
