"""What the commands share: their lines of output, their input and their progress bar."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import reduce
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

import click

from callwall.readers.json_text import write_json

if TYPE_CHECKING:
    from callwall.analysis.replay.call_files import Line
    from callwall.store import Store
    from callwall.store.log.events import Event

COLOURS = {"allow": "green", "audit": "green", "sanitize": "cyan", "pending_approval": "yellow", "deny": "red"}
_STEP = 2000  # items between two looks at the progress bar
_Item = TypeVar("_Item")
_Command = TypeVar("_Command", bound=Callable[..., None])

policy_argument = click.argument("policy_file", metavar="POLICY")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def printable(text: str, *, multiline: bool = False) -> str:
    """Users' text with control and invisible characters spelled out, so that it cannot drive the terminal."""
    return "".join(
        char if char.isprintable() or (multiline and char == "\n") else char.encode("unicode_escape").decode()
        for char in text
    )


def print_json(value: Any) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(write_json(value) + b"\n")


def say(text: str = "", *, err: bool = False, **style: Any) -> None:
    """One line. It may hold users' text, which can neither break the line nor drive the terminal."""
    click.secho(printable(text), err=err, **style)


def warn(text: str) -> None:
    """Another program may have made the terminal raw, where a new line does not go back to the margin."""
    for line in text.splitlines():
        click.echo(f"callwall: {printable(line)}" + "\r" * sys.stderr.isatty(), err=True)


def tell(as_json: bool, fields: Any, text: str) -> None:
    if as_json:
        print_json(fields)
    else:
        say(text)


def json_text(value: Any, longest: int | None = None) -> str:
    text = write_json(value).decode()
    return text if longest is None or len(text) <= longest else f"{text[:longest]}... ({len(text):,} characters)"


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the amount done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)


def with_progress(
    items: Iterator[_Item], label: str, total: int | None, done: Callable[[_Item], int]
) -> Iterator[_Item]:
    """The bar shows only on a terminal, and only once the work proves long."""
    yield from islice(items, _STEP) if sys.stderr.isatty() else items
    if (first := next(items, None)) is None:
        return
    with progress(label, total) as show:
        for count, item in enumerate(chain([first], items)):
            if not count % _STEP:
                show(done(item))
            yield item


def file_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def file_lines(path: str, label: str, quiet: bool = False) -> "Iterator[Line]":
    """The calls of a file, or with `-` of standard input."""
    from callwall.analysis.replay.call_files import read_lines

    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        lines = read_lines(file, file_name(path))
        size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        yield from lines if quiet else with_progress(lines, label, size or None, lambda _: size and file.tell())


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    """Several options as one decorator, in the order in which the help lists them."""
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


log_options = stacked(
    click.option("--agent", help="Read only this agent's calls."),
    click.option("--last", type=click.IntRange(1), metavar="N", help="Read only the log's last N entries."),
    click.option("--workspace", help="The workspace whose log is read."),
)


@contextmanager
def opened_log(workspace: str | None) -> "Iterator[tuple[Store, str]]":
    """The store and the workspace's id. Looking for a log must not create one."""
    from callwall.store import DEFAULT_WORKSPACE, open_store

    with closing(open_store(migrate=False, create=False)) as store:
        yield store, store.find_workspace(workspace or DEFAULT_WORKSPACE)


def log_events(store: "Store", workspace: str, agent: str | None, last: int | None, label: str) -> "Iterator[Event]":
    from callwall.analysis.recent import last_entries, log_length

    length = log_length(store, workspace)
    skipped = max(length - last, 0) if last else 0
    events = last_entries(store, workspace, last or length, agent=agent)
    return with_progress(events, label, length - skipped, lambda event: event.seq - skipped)
