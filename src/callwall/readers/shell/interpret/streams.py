"""Where a command's redirections leave its input and output."""

from msgspec import Struct

from callwall.readers.activity import UNKNOWN_FEED, Feed, Loss
from callwall.readers.marks import NAME, is_unknown
from callwall.readers.shell.interpret.expansion import PIPE, Expander
from callwall.readers.shell.parse.syntax import Redirect


class Streams(Struct, gc=False):
    feed: Feed | None
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    diverted: bool = False  # what it prints goes elsewhere, or it may not run at all
    output: tuple[str, bool] | None = None  # the file that takes what it prints, and whether at its end
    losses: tuple[Loss, ...] = ()  # for each of `writes`


def redirected(redirects: list[Redirect], expander: Expander, feed: Feed | None) -> Streams:
    reads: list[str] = []
    writes: list[str] = []
    losses: list[Loss] = []
    diverted, output = False, None
    for redirect in redirects:
        operator, descriptor = redirect.operator, redirect.descriptor
        given: Feed | None
        if descriptor.startswith("{"):
            expander.state = expander.state.assign(descriptor.strip("{}"), NAME)
        if operator.startswith("<<"):
            given = Feed(expander.text(redirect.target).removesuffix("\n"), piped=False)
        else:
            targets = expander.fields([redirect.target])
            duplicates = operator[-1] == "&" and all(not target.strip("0123456789-") for target in targets)
            if targets == [PIPE]:
                given = Feed(expander.process_output)
            else:
                given = UNKNOWN_FEED if duplicates or any(map(_may_be_stream, targets)) else None
                (writes if ">" in operator else reads).extend([] if duplicates else targets)
                loss: Loss = "keep" if ">>" in operator or operator == "<>" else "replace"
                losses += [loss] * (len(writes) - len(losses))
                if ">" in operator and descriptor in ("", "1") and not duplicates and targets:
                    output = None if targets[0].startswith(("/dev/std", "/dev/tty")) else (targets[0], ">>" in operator)
            diverted |= descriptor != "2" or targets != ["/dev/null"]
        if (descriptor and not descriptor.strip("0")) or (operator[0] == "<" and not descriptor):
            feed = given
    return Streams(feed, tuple(reads), tuple(writes), diverted, output, tuple(losses))


def _may_be_stream(path: str) -> bool:
    return path != "/dev/null" and ("dev/" in path or "proc/" in path or "stdin" in path or is_unknown(path))
