"""The functions that build paths: `os.path`, `pathlib`, `glob` and `tempfile`, and Node's `path` and `os`."""

import posixpath
import re
from collections.abc import Callable
from functools import reduce

from callwall.readers.code.invocation import Invocation, spread
from callwall.readers.code.values import Many, Value, either, single, text
from callwall.readers.marks import (
    ANY,
    DEEP,
    GLOBS,
    HOME,
    INSTALLED,
    NAME,
    ROOT,
    STAR,
    START,
    TEMPORARY,
    UNKNOWN,
    is_unknown,
    joined_path,
)
from callwall.readers.paths import marked_path


def joined(*parts: str) -> str:
    """An absolute part starts the path again."""
    return reduce(lambda path, part: joined_path(path.rstrip("/"), part) if path else part, parts, "")


def parent(path: str) -> str:
    directory, slash, name = path.rstrip("/").rpartition("/")
    if is_unknown(name):
        return UNKNOWN
    return f"{path}/.." if name in (HOME, START, ROOT, TEMPORARY, "..") else directory or slash or "."


def base_name(path: str) -> str:
    name = path.rstrip("/").rpartition("/")[2]
    return ANY + name.rpartition(UNKNOWN)[2] if UNKNOWN in name else ANY if name in (HOME, START, ROOT, DEEP) else name


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1] or (ANY if not base_name(path).isascii() else "")


def _stemmed(path: str) -> str:
    return posixpath.splitext(path)[0]


def _parts(call: Invocation) -> list[str]:
    return [text(single(part)) for part in call.given]


def _absolute(call: Invocation) -> Value:
    return either(joined(directory, *_parts(call)) for directory in call.run.scope.directories)


def globbed(pattern: str, star: str = ANY) -> str:
    """`star` is what a name of only `*` finds. `*.py` is not taken to be after hidden files."""
    if "://" in pattern or not ("*" in pattern or "?" in pattern):
        return pattern
    return "/".join({"**": DEEP, "*": star}.get(name) or name.translate(GLOBS) for name in pattern.split("/"))


def _matches(directory: str, pattern: str, star: str = ANY) -> Value:
    return [Many(joined(directory, globbed(pattern, star)))]


def _temporary(call: Invocation) -> str:
    name = call.text(None, "prefix", default="tmp") + NAME + call.text(None, "suffix")
    return joined(call.text(None, "dir", default="/tmp"), name)


def _expanded(call: Invocation) -> str:
    """Of `expandvars`."""
    return re.sub(r"\$\{?(\w+)\}?", lambda found: text(call.run.named(f"environ.{found[1]}")), call.text(0))


def _listing(call: Invocation) -> Value:
    return [Many(f"{DEEP}/{ANY}" if call.get(None, "recursive") else ANY)]


PROPERTIES: dict[str, Callable[[str], Value]] = {
    "parent": parent,
    "parents": lambda path: [parent(path), parent(parent(path)), parent(parent(parent(path))), Many(UNKNOWN)],
    # A temporary file stands for its path, which is its `name`.
    "name": lambda path: path if path == UNKNOWN or base_name(path).startswith(f"tmp{NAME}") else base_name(path),
    "path": lambda path: path,
    "stem": lambda path: _stemmed(base_name(path)),
    "suffix": _suffix,
}
FUNCTIONS: dict[str, Callable[[Invocation], Value]] = spread({
    "os.path.join pathlib.Path str.joinpath": lambda call: joined(*_parts(call)) or ".",
    "path.join": lambda call: "/".join(filter(None, _parts(call))),
    "os.path.{abspath,realpath} path.resolve str.{resolve,absolute} fs.realpath": _absolute,
    "os.getcwd pathlib.Path.cwd process.cwd Deno.cwd": _absolute,
    "os.path.normpath path.normalize": lambda call: call.text(0),
    "os.path.dirname path.dirname": lambda call: parent(call.text(0)),
    "os.path.basename path.basename": lambda call: base_name(call.text(0)).removesuffix(call.text(1)),
    "os.path.split": lambda call: [parent(call.text(0)), base_name(call.text(0))],
    "os.path.splitext": lambda call: [_stemmed(call.text(0)), _suffix(call.text(0))],
    "path.extname": lambda call: _suffix(call.text(0)),
    "str.with_name": lambda call: joined(parent(call.text(0)), call.text(1)),
    "str.with_suffix": lambda call: _stemmed(call.text(0)) + call.text(1),
    "os.path.expanduser str.expanduser": lambda call: marked_path(path) if (path := call.text(0)).isascii() else (
        re.sub("^~(?=/)", HOME, path)
    ),
    "os.path.expandvars": _expanded,
    "pathlib.Path.home os.homedir": lambda call: call.run.named("environ.HOME"),
    "tempfile.gettempdir os.tmpdir": lambda call: "/tmp",  # as `mktemp` does, where `$TMPDIR` may be empty
    "inspect.{getfile,getsourcefile}": lambda call: f"{INSTALLED}/{NAME}.py",
    "require.resolve": lambda call: call.text(0) if call.text(0)[:1] in "./" else f"{INSTALLED}/{call.text(0)}",
    "tempfile.{mkdtemp,mktemp,TemporaryDirectory,NamedTemporaryFile} Deno.makeTempDir": _temporary,
    "tempfile.mkstemp": lambda call: [0, _temporary(call)],
    "fs.mkdtemp": lambda call: call.text(0) + NAME,
    "glob.{glob,iglob,sync} globSync fs.glob": lambda call: _matches("", call.text(0, "pathname"), STAR),
    "str.glob": lambda call: _matches(call.text(0), call.text(1)),
    "str.rglob": lambda call: _matches(f"{call.text(0)}/{DEEP}", call.text(1)),
    "str.iterdir os.scandir": lambda call: _matches(call.text(0, default="."), "*"),
    "os.listdir fs.readdir": _listing,
    "os.walk str.walk": lambda call: [Many([f"{call.text(0, 'top')}/{DEEP}", [Many(ANY)], [Many(ANY)]])],
    "shutil.which": lambda call: call.text(0),
})  # fmt: skip
