"""A command's arguments: bound to a cmdlet's parameters, or as the words of a program."""

from callwall.readers.code.values import Many, Ref, Value, text
from callwall.readers.marks import UNKNOWN
from callwall.readers.powershell.cmdlets import Cmdlet, parameter_of

Argument = tuple[str | None, Value]  # a parameter's name or None, and a value or BARE

BARE = Ref("bare")  # a parameter with no value joined to it


def as_words(given: list[Argument], *, joined: bool = False) -> list[Value]:
    """As words. With `joined`, `-name:value` stays one."""
    listed = []
    for name, value in given:
        if name is None or value is BARE:
            listed.append(value if name is None else f"-{name}")
        else:
            listed += [f"-{name}:{text(value)}"] if joined else [f"-{name}", value]
    return listed


def written_as_program(cmdlet: Cmdlet, given: list[Argument]) -> bool:
    """Whether it is written as the program of the same name is, as in `rm -rf` and `curl -s`."""
    flags = [name for name, _ in given if name is not None]
    if cmdlet.name == "Invoke-WebRequest":
        return not any(
            len(flag) > 2 and parameter_of(cmdlet, flag)[0] in (*cmdlet.roles, "usebasicparsing") for flag in flags
        )
    operands = [text(value) for name, value in given if name is None]
    unbound = any(
        len(flag) < 4 and flag.lower() != "ea" and parameter_of(cmdlet, flag) == (flag.lower(), True) for flag in flags
    )
    return unbound or "f" in flags or any(word.startswith("-") for word in operands)


def bound_parameters(cmdlet: Cmdlet, given: list[Argument]) -> dict[str, Value]:
    named: dict[str, Value] = {}
    operands, waiting = [], ""
    for written, value in given:
        if written is not None:
            name, takes_value = parameter_of(cmdlet, written)
            named[name], waiting = True if value is BARE else value, name if takes_value and value is BARE else ""
        elif waiting:
            named[waiting], waiting = value, ""
        elif value != "--":
            operands.append(value)
    free = [name for name in cmdlet.positional if name not in named]
    for at, name in enumerate(free[: len(operands)]):  # the last takes the rest, as the program of the same name would
        named[name] = operands[at:] if name == free[-1] and len(operands) > len(free) else operands[at]
    if any(isinstance(each, Many) for each in operands):
        named |= {name: UNKNOWN for name in free if name not in named}
    return named
