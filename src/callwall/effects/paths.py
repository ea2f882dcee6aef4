"""What a search's glob reads, and whether a deletion takes the whole project."""

import posixpath
import re

from callwall.readers.activity import Use
from callwall.readers.marks import ANY, DEEP, GLOBS, HOME, ROOT, STAR, START, UNKNOWN
from callwall.readers.paths import marked_path
from callwall.readers.place import Place

_MOST_CHOICES = 64


def filter_choices(text: str) -> list[str]:
    """The marked paths that a search's glob stands for. Search tools do not hide names that start with a dot."""
    pending, globs = [text], list[str]()
    while pending:
        glob = pending.pop()
        if len(pending) + len(globs) > _MOST_CHOICES or len(glob) > 4096:
            return [UNKNOWN]
        if choice := re.search(r"\{([^{}]*)\}", glob):
            pending += [glob[: choice.start()] + part + glob[choice.end() :] for part in choice[1].split(",")]
        else:
            globs += [glob, *re.split(r"[,\s]+", glob)]
    paths = (marked_path(glob).translate(GLOBS) for glob in dict.fromkeys(globs) if glob and glob[0] != "!")
    # A filter that takes every name is no more than the search itself.
    return [re.sub(f"(?<![^/]){STAR}(?=[^/{STAR}])", ANY, path) for path in paths if path.strip(f"{STAR}/")]


def is_project(use: Use, place: Place) -> bool:
    """No reader can tell, since the same words are harmless in another directory."""
    cwd = (place.cwd or place.root or "/project").replace("\\", "/")
    root = (place.root or cwd).replace("\\", "/")
    path = use.path.replace(START, cwd).replace(ROOT, root).replace(HOME, place.home or HOME).replace("\\", "/")
    directory, name = posixpath.split(posixpath.normpath(path.removesuffix(DEEP)))
    top = posixpath.normpath(root)
    return use.path.endswith(DEEP) and (
        f"{directory}/{name}" == top
        or (directory == top and name in (STAR, STAR * 2, ANY, ".git"))
        or (directory == f"{top}/.git" and name in (STAR, ANY, "objects", "refs"))
    )
