"""The operators, and the functions on text, lists and dicts, through which a program builds a command or an address."""

import re
from collections.abc import Callable

from callwall.readers.code import path_functions
from callwall.readers.code.invocation import Invocation, spread
from callwall.readers.code.run import Run
from callwall.readers.code.values import (
    ABSENT,
    DOWNLOAD,
    MAX_TEXT,
    Many,
    Members,
    Ref,
    Value,
    combinations,
    concatenated,
    either,
    element,
    is_fixed,
    items,
    options,
    quoted,
    single,
    text,
    variants,
)
from callwall.readers.marks import NAME, UNKNOWN, is_exact, is_unknown, unmarked

Function = Callable[[Invocation], Value]


def attribute(run: Run, owner: Value, key: Value, indexed: bool) -> Value:
    """`owner.key`, or with `indexed` also `owner[key]`."""
    known = isinstance(key, int) or (isinstance(key, str) and is_exact(key))
    if owner is DOWNLOAD:
        return owner
    if isinstance(owner, Ref):
        if key in ("call", "apply", "bind") and run.can_call(owner):
            return Ref(f"function.{key}", (owner,))
        if owner.name.startswith(("str.", "list.", "dict.")):  # a member of a member of an unknown value
            return attribute(run, UNKNOWN, key, indexed)
        if not known and not run.is_library(owner):
            return UNKNOWN
        found = run.named(f"{owner.name[:200]}.{key if known else UNKNOWN}")
        return Ref(found.name, owner.bound) if owner.name == "session" and isinstance(found, Ref) else found
    if isinstance(owner, dict) and (indexed or isinstance(owner, Members)):
        if not known:
            run.budget.spend(len(owner))
            return either(map(single, owner.values()))
        if key in owner:
            return run.method(single(owner[key]), owner) if isinstance(owner, Members) else single(owner[key])
        if UNKNOWN in owner or not isinstance(owner, Members):
            return owner.get(UNKNOWN, UNKNOWN)
        return None if run.title != "Python" and key != "constructor" else Ref(f"str.{key}", (UNKNOWN,))
    if isinstance(owner, list) and (not known or isinstance(key, int)):
        run.budget.spend(1 if known and len(owner) < 16 else len(owner) // 2)
        fixed = known and -len(owner) <= key < len(owner) and is_fixed(owner[: key + 1] if key >= 0 else owner[key:])
        return owner[key] if fixed else None if known and key >= len(owner) and is_fixed(owner) else element(owner)
    if not known or isinstance(key, int) or (indexed and run.title == "Python"):
        return UNKNOWN
    if key == "length":
        return NAME
    if isinstance(owner, str) and key in path_functions.PROPERTIES:
        return path_functions.PROPERTIES[key](owner)
    kind = "list" if isinstance(owner, list) else "dict" if isinstance(owner, dict) else "str"
    return Ref(f"function.{key}" if run.can_call(owner) else f"{kind}.{key}", (owner,))


def operated(run: Run, operator: str, left: Value, right: Value) -> Value:
    if operator in ("or", "||", "??"):
        kept = [each for each in options(left) if each is not None and (each or operator == "??")]
        settled = len(kept) == len(options(left)) and all(isinstance(each, str) and is_exact(each) for each in kept)
        return left if settled else either([*kept, right])
    if operator in ("and", "&&"):
        return right
    return either(_operated(run, operator, *pair) for pair in combinations([options(left), options(right)]))


def _operated(run: Run, operator: str, left: Value, right: Value) -> Value:
    if type(left) is int and type(right) is int and operator in ("+", "-", "*") and abs(left) + abs(right) < 2**53:
        return left + right if operator == "+" else left - right if operator == "-" else left * right
    numbers = [isinstance(each, int | float) or each == NAME for each in (left, right)]
    if operator == "+" and (isinstance(left, list) or isinstance(right, list)):
        run.budget.spend(len(both := items(left) + items(right)))
        return both if run.title == "Python" else UNKNOWN
    if operator == "+" and not all(numbers):
        return NAME if any(numbers) and run.title == "Python" else concatenated([left, right], run.budget)
    if operator == "%" and isinstance(left, str) and "%" in left:
        return _percent(run, left, right)
    if operator == "|" and isinstance(left, dict):
        return merged(run, dict(left), right)
    if operator == "/" and not any(numbers):
        return path_functions.joined(text(left), text(right))
    return NAME if all(numbers) or (any(numbers) and operator != "*") else UNKNOWN


def merged(run: Run, target: dict[Value, Value], *others: Value) -> Value:
    for other in others:
        members = other if isinstance(other, dict) else {} if other is None else {UNKNOWN: UNKNOWN}
        run.budget.spend(len(members))
        for key, value in list(members.items()):
            if key == UNKNOWN or run.is_certain(target):
                run.put(target, key, value)
            else:
                target[key] = either([target[key], value]) if key in target else value
    return target


def _percent(run: Run, template: str, values: Value) -> Value:
    pieces = re.split(r"%(?:\((\w+)\))?[-+ #\d.]{0,9}([a-zA-Z%])", template)
    filled, at = [pieces[0]], 0
    for key, kind, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        value = run.member(values, key or at, indexed=True) if key or isinstance(values, list) else values
        at += kind != "%"
        filled += ["%" if kind == "%" else formatted(value, kind), after]
    return concatenated(filled, run.budget)


def formatted(value: Value, how: str) -> Value:
    if how in ("r", "a"):
        return either(f"'{each}'" if isinstance(each, str) else each for each in options(value))
    return value if how in ("", "s") or (how == "d" and type(value) is int) else UNKNOWN if how == "c" else NAME


def _format(call: Invocation) -> Value:
    pieces = re.split(r"(\{\{|\}\})|\{([^{}!:]*)(?:!(\w))?(?::[^{}]*)?\}", call.text(0))
    filled, at = [pieces[0]], 0
    for brace, key, how, after in zip(*(pieces[start::4] for start in range(1, 5)), strict=True):
        at += key == ""
        position = at if key == "" else int(key) + 1 if key and key.isdecimal() and len(key) < 4 else None
        filled += [brace[0] if brace else formatted(call.get(position, key, default=UNKNOWN), how or ""), after]
    return concatenated(filled, call.run.budget)


def _join(call: Invocation, listed: Value, separator: str) -> Value:
    def one(form: Value) -> Value:
        parts = [part for item in items(form) for part in (separator, single(item))]
        return concatenated(parts[1:], call.run.budget)

    return either(map(one, variants(listed, call.run.budget)))


def _replace(call: Invocation) -> Value:
    whole, old, new = call.text(0), call.text(1), call.text(2, default=UNKNOWN)
    if is_unknown(old + new) or not old or len(whole) + whole.count(old) * len(new) > MAX_TEXT or "$" in new:
        return UNKNOWN
    count = call.get(3, "count", default=-1 if call.in_python or call.name.endswith("All") else 1)
    return whole.replace(old, new, count) if type(count) is int and abs(count) < MAX_TEXT else UNKNOWN


def _split(call: Invocation) -> Value:
    whole, separator = call.text(0), "\n" if call.name.endswith("lines") else call.get(1, "sep")
    if call.get(2, "maxsplit") is not None or is_unknown(text(separator)):
        return [Many(UNKNOWN)]
    call.run.budget.spend(len(whole) // 16)
    pieces = whole.split(text(separator)) if separator else whole.split() if call.in_python else list(whole)
    if call.name.endswith("lines") and not pieces[-1]:
        pieces.pop()
    return [Many(piece) if is_unknown(piece) else piece for piece in pieces]


def sliced(value: Value, start: Value, stop: Value, step: Value = None) -> Value:
    plain = all(each is None or type(each) is int for each in (start, stop, step)) and step != 0
    if isinstance(value, list):
        head = value if stop is not None or step is not None or not plain or (start or 0) < 0 else value[: start or 0]
        return value[start:stop:step] if plain and is_fixed(head) else [Many(element(value))]
    return value[start:stop:step] if plain and isinstance(value, str) and value.isascii() else UNKNOWN


def _shell_words(call: Invocation) -> Value:
    import shlex

    call.run.budget.spend(len(call.text(0)) // 4)
    try:
        return [Many(word) if is_unknown(word) else word for word in shlex.split(call.text(0))]
    except ValueError:
        return [Many(UNKNOWN)]


def _decoded(call: Invocation, encoding: str) -> Value:
    import base64

    try:
        if encoding.startswith("base64"):
            return base64.b64decode(call.text(0).encode("ascii") + b"==", b"-_").decode()
        return bytes.fromhex(call.text(0)).decode() if encoding == "hex" else call.get(0)
    except ValueError:
        return DOWNLOAD if call.get(0) is DOWNLOAD else UNKNOWN


def _characters(call: Invocation) -> Value:
    return "".join(
        unmarked(chr(code)) if type(code) is int and 0 <= code < 0x110000 else UNKNOWN for code in call.given
    )


def _from_json(call: Invocation) -> Value:
    import json

    call.run.budget.spend(len(call.text(0)) // 16)
    try:
        sound = call.text(0).isascii() and not re.search(r"\\u[dD]|\d{16}", call.text(0))
        return json.loads(call.text(0), object_hook=None if call.in_python else Members) if sound else UNKNOWN
    except (ValueError, RecursionError):
        return UNKNOWN


def _to_json(call: Invocation) -> Value:
    import json

    forms = variants(call.get(0), call.run.budget)
    return either(json.dumps(form, ensure_ascii=False, skipkeys=True, default=lambda _: UNKNOWN) for form in forms)


def _mapped(call: Invocation, listed: Value, function: Value) -> Value:
    more = [] if call.in_python else [NAME]
    results = call.run.each(listed, lambda item: call.run.call(function, [item, *more]))
    return _flattened(call, results) if call.name.endswith("flatMap") else results


def _flattened(call: Invocation, listed: list[Value]) -> list[Value]:
    call.run.budget.spend(sum(len(single(item)) for item in listed if isinstance(single(item), list)))
    return [each for item in listed for each in (items(single(item)) if isinstance(single(item), list) else [item])]


def _filtered(call: Invocation, listed: Value, test: Value) -> Value:
    if call.run.can_call(test):
        _mapped(call, listed, test)
    return [Many(call.run.passing(single(item), test)) for item in items(listed)]


def _pairs(call: Invocation) -> Value:
    table = call.get(0)
    if not isinstance(table, dict):
        return [Many([UNKNOWN, call.run.member(table, UNKNOWN, indexed=True)])]
    return [Many([key, value]) if key == UNKNOWN else [key, single(value)] for key, value in table.items()]


def _zipped(call: Invocation) -> Value:
    lists = [items(each) for each in call.given]
    return (
        list(map(list, zip(*lists, strict=False))) if all(map(is_fixed, lists)) else [Many(list(map(element, lists)))]
    )


def _enumerated(listed: Value) -> Value:
    return [Many([NAME, item.item]) if isinstance(item, Many) else [NAME, single(item)] for item in items(listed)]


def _appended(call: Invocation, added: list[Value]) -> None:
    call.run.append(call.given[0], added)


def _reordered(call: Invocation) -> Value:
    """Whatever else changes a list in place. Its items stay known, and their order does not."""
    listed = call.given[0]
    added = [each for each in call.given[1:] if not isinstance(each, int) and not call.run.can_call(each)]
    listed[:] = [Many(single(item)) for item in [*listed, *added]]
    if call.name != "list.sort" or len(listed) > 1:
        listed.insert(0, Many(element(listed)))
    return element(listed) if call.name in ("list.pop", "list.shift") else listed


def _get(call: Invocation) -> Value:
    owner, key, otherwise = call.get(0), call.get(1), call.get(2, "default")
    found = call.run.member(owner, key, indexed=not isinstance(owner, Ref))
    if isinstance(owner, dict) and isinstance(key, str) and is_exact(key) and UNKNOWN not in owner:
        return otherwise if key not in owner else either([found, otherwise]) if ABSENT in options(owner[key]) else found
    return found if otherwise is None or (isinstance(found, str) and is_exact(found)) else either([found, otherwise])


def _stripped(call: Invocation) -> Value:
    side = {"lstrip": str.lstrip, "rstrip": str.rstrip, "trimStart": str.lstrip, "trimEnd": str.rstrip}
    return side.get(call.name[4:], str.strip)(call.text(0), call.text(1) or None)


def _then(call: Invocation) -> Value:
    return either(call.run.call_back(each, call.get(0)) for each in call.given[1:] if call.run.can_call(each))


FUNCTIONS: dict[str, Function] = spread({
    "str String bytes os.{fspath,fsdecode,fsencode} util.promisify Promise.{all,resolve} Object.freeze compile "
    "contextlib.closing asyncio.{run,wait_for,create_task} textwrap.dedent sqlalchemy.text "
    "str.{encode,toString,as_posix} list.finally": lambda call: call.get(0, "source", default=""),
    "len int float round abs sum hash ord Number parseInt parseFloat Date.now time.{time,time_ns} os.{getpid,getuid} "
    "uuid.{uuid1,uuid4} crypto.randomUUID random.{random,randint} Math.{random,floor,ceil,round,min,max} "
    "str.{hexdigest,toFixed,toISOString,isoformat,count,index,indexOf}": lambda call: NAME,
    "range": lambda call: [Many(NAME)],
    "chr String.{fromCharCode,fromCodePoint}": _characters,
    "str.decode": lambda call: call.get(0) if call.text(1, default="utf").lower()[:3] in ("utf", "asc") else UNKNOWN,
    "str.{lower,toLowerCase,casefold}": lambda call: call.text(0).lower(),
    "str.{upper,toUpperCase}": lambda call: call.text(0).upper(),
    "str.{strip,lstrip,rstrip,trim,trimStart,trimEnd}": _stripped,
    "str.removeprefix": lambda call: call.text(0).removeprefix(call.text(1)),
    "str.removesuffix": lambda call: call.text(0).removesuffix(call.text(1)),
    "str.{replace,replaceAll}": _replace,
    "str.format": _format,
    "str.concat": lambda call: concatenated(call.given, call.run.budget),
    "str.{split,splitlines}": _split,
    "str.join": lambda call: _join(call, call.get(1), call.text(0)),
    "list.join": lambda call: _join(call, call.get(0), call.text(1, default=",")),
    "str.slice list.slice": lambda call: sliced(call.get(0), call.get(1), call.get(2)),
    "shlex.split": _shell_words,
    "shlex.quote pipes.quote": lambda call: quoted(call.text(0)),
    "shlex.join": lambda call: " ".join(quoted(text(single(item))) for item in items(call.get(0))),
    "base64.{b64decode,urlsafe_b64decode,decodebytes} atob": lambda call: _decoded(call, "base64"),
    "bytes.fromhex binascii.unhexlify": lambda call: _decoded(call, "hex"),
    "Buffer.from": lambda call: _decoded(call, call.text(1)),
    "encodeURIComponent urllib.parse.{quote_plus,urlencode}": lambda call: NAME,
    "json.loads JSON.parse": _from_json,
    "json.dumps JSON.stringify": _to_json,
    "list tuple iter set Set frozenset list.{copy,values} dict.keys": lambda call: items(call.get(0, default=[])),
    "sorted reversed list.{toSorted,toReversed}": lambda call: [Many(single(item)) for item in items(call.get(0))],
    "next min max random.choice list.{at,find}": lambda call: element(call.get(0)),
    "enumerate list.entries": lambda call: _enumerated(call.get(0)),
    "zip": _zipped,
    "map": lambda call: _mapped(call, call.get(1), call.get(0)),
    "list.{map,flatMap,forEach,some,every}": lambda call: _mapped(call, call.get(0), call.get(1)),
    "filter": lambda call: _filtered(call, call.get(1), call.get(0)),
    "list.filter": lambda call: _filtered(call, call.get(0), call.get(1)),
    "list.concat": lambda call: _flattened(call, call.given),
    "list.flat": lambda call: _flattened(call, call.given[0]),
    "list.{append,push,add}": lambda call: _appended(call, call.given[1:]),
    "list.{extend,update}": lambda call: _appended(call, items(call.get(1))),
    "list.{insert,pop,remove,sort,reverse,shift,unshift,splice,fill,copyWithin,clear,discard}": _reordered,
    "dict": lambda call: merged(call.run, {}, call.get(0), call.keywords),
    "dict.copy": lambda call: dict(call.given[0]),
    "dict.update Object.assign": lambda call: (
        merged(call.run, *call.given, call.keywords) if isinstance(call.get(0), dict) else UNKNOWN
    ),
    "dict.{get,pop,setdefault} getattr Reflect.get": _get,
    "dict.items Object.entries": _pairs,
    "dict.values Object.values": lambda call: [
        Many(pair.item[1]) if isinstance(pair, Many) else pair[1] for pair in _pairs(call)
    ],
    "Object.keys": lambda call: items(call.get(0)) if isinstance(call.get(0), dict) else [Many(UNKNOWN)],
    "str.then list.then": _then,
    "functools.partial": lambda call: Ref("partial", (call.get(0), call.keywords, *call.given[1:])),
    "function.bind": lambda call: Ref("partial", (call.get(0), {}, *call.given[2:])),
    "function.call": lambda call: call.run.call(call.get(0), call.given[2:]),
    "function.apply Reflect.apply": lambda call: call.run.call(call.get(0), items(call.get(2, default=[]))),
    "threading.Thread multiprocessing.Process": lambda call: call.run.call(
        call.get(None, "target"), items(call.get(None, "args", default=[]))
    ),
    "asyncio.to_thread": lambda call: call.run.call(call.get(0), call.given[1:], call.keywords),
})  # fmt: skip
