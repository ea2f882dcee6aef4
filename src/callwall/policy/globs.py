"""Name globs: case-sensitive, whole-name, and `*` is the only special character."""

from collections.abc import Iterable

from callwall.readers.wildcards import wildcard_match

# One name, or all the names of a tool whose server is known.
ToolNames = str | tuple[str, ...]


def split_tool(tool: str) -> tuple[str, str]:
    """The server, if any, and the tool's own name, in `mcp__server__name` or `server.name`."""
    server, separator, name = tool[5:].partition("__") if tool.startswith("mcp__") else tool.partition(".")
    return (server, name) if server and separator and name else ("", tool)


def tool_names(tool: ToolNames) -> tuple[str, ...]:
    """Every name that a tool answers to: `mcp__a__b` is also `a.b`."""
    if not isinstance(tool, str):
        return tool
    if tool.startswith("mcp__") and (parts := split_tool(tool))[0]:
        return tool, ".".join(parts)
    return (tool,)


def spellings(glob: str) -> tuple[str, ...]:
    """`mcp__a__b` also matches `a.b`. `mcp__*__b` does not: a dot alone makes no MCP tool."""
    return (glob,) if "*" in split_tool(glob)[0] else tool_names(glob)


def bare_name(glob: str) -> str | None:
    """The name that `*.exec` also matches: `exec`."""
    return glob[2:] if glob.startswith("*.") and len(glob) > 2 and "*" not in glob[2:] else None


class Globs:
    """A list of globs, of which any may match. An empty list matches nothing."""

    __slots__ = ("everything", "exact", "wildcards")

    def __init__(self, globs: Iterable[str]) -> None:
        self.exact: set[str] = set()
        self.wildcards: list[list[str]] = []
        self.everything = False
        for glob in (spelling for written in globs for spelling in spellings(written)):
            if "*" not in glob:
                self.exact.add(glob)
                continue
            self.everything |= not glob.strip("*")
            self.wildcards.append(glob.split("*"))
            if bare := bare_name(glob):
                self.exact.add(bare)

    def match(self, name: str) -> bool:
        if self.everything or name in self.exact:
            return True
        return any(wildcard_match(parts, name) for parts in self.wildcards)

    def match_tool(self, tool: ToolNames) -> bool:
        return any(map(self.match, tool_names(tool)))
