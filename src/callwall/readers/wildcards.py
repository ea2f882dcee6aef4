"""Compares a policy's glob with a name, or with a word that holds the shell's own wildcards."""

from callwall.readers.marks import ANY, BRACKET, DEEP, NAME, ONE, ORIGINS, SPLIT, STAR, UNKNOWN

MAX_WORD = 255  # a longer word with wildcards is not compared: it may match

_RUNS = frozenset((STAR, ANY, NAME, DEEP, UNKNOWN, SPLIT, *ORIGINS))


def wildcard_match(parts: list[str], name: str) -> bool:
    """Whether `name` is `parts` in order with anything between them. Greedy search needs no backtracking."""
    if len(parts) == 1:
        return name == parts[0]
    start, end = len(parts[0]), len(name) - len(parts[-1])
    if start > end or not name.startswith(parts[0]) or not name.endswith(parts[-1]):
        return False
    for part in parts[1:-1]:
        start = name.find(part, start, end)
        if start < 0:
            return False
        start += len(part)
    return True


def could_match(glob: str, word: str) -> bool:
    """Whether some text fits both. In `glob`, only `*` is special."""
    if len(word) > MAX_WORD:
        return True
    # Most words already differ from the glob in their first or last character.
    for at in (0, -1) if glob and word and BRACKET not in word else ():
        if glob[at] != "*" and word[at] not in _RUNS and word[at] not in (glob[at], ONE):
            return False
    tokens = _tokens(word)
    # reached[j]: the glob so far and the first j tokens can spell the same text.
    reached = [True]
    for token in tokens:
        reached.append(reached[-1] and token in _RUNS)
    for char in glob:
        star = char == "*"
        row = [reached[0] and star]
        for at, token in enumerate(tokens):
            if star or token in _RUNS:
                row.append(row[at] or reached[at + 1])
            else:
                row.append(reached[at] and _fits(token, char))
        reached = row
        if not any(reached):
            return False
    return reached[-1]


def _tokens(word: str) -> list[str]:
    """Characters, but a set in brackets is one token."""
    tokens: list[str] = []
    at = 0
    while at < len(word):
        end = at
        if word[at] == BRACKET:
            end = word.find("]", at + (3 if word.startswith(("!", "^"), at + 1) else 2))
            if end < 0 or BRACKET in word[at + 1 : end]:  # a class such as [[:alpha:]], or no set at all
                return [*tokens, ANY]
        tokens.append(word[at : end + 1])
        at = end + 1
    return tokens


def _fits(token: str, char: str) -> bool:
    if len(token) == 1:
        return token in (char, ONE)
    members = token[1:-1]
    return char in members or members[0] in "!^" or "-" in members or not members.isascii()
