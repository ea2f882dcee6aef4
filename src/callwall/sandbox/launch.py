"""From a command and its policies to a sandbox that is being made. This needs nothing that is slow to import."""

import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import msgspec
from msgspec import Struct

from callwall import inside
from callwall.errors import UserError
from callwall.policy.model import Document
from callwall.readers.place import Place
from callwall.sandbox.agents import agent_of
from callwall.sandbox.bubblewrap import arguments, find_bubblewrap
from callwall.sandbox.disk import Disk
from callwall.sandbox.git import git_view
from callwall.sandbox.layout import prepare_site
from callwall.sandbox.notice import notice
from callwall.sandbox.plan import plan_mounts
from callwall.sandbox.process import Sandbox
from callwall.sandbox.rules import PathRules
from callwall.sandbox.search import is_within, parents
from callwall.sandbox.seccomp import seccomp_program
from callwall.sandbox.sockets import plan_sockets

_FIRST_FREE_PORT = 1024


class Openings(Struct, frozen=True):
    """What the user lets through the wall."""

    published: tuple[int, ...] = ()  # the sandbox's ports, on the host's loopback
    host_ports: tuple[int, ...] = ()  # the host's, on the sandbox's
    sockets: tuple[str, ...] = ()
    unix_sockets: bool = False

    def in_words(self) -> list[str]:
        ports = (("the host's port", self.host_ports), ("published port", self.published))
        return [*(f"{kind} {port}" for kind, numbers in ports for port in numbers), *self.sockets]


class Launch:
    """The first of `documents` is the one that may widen. `secret` are callwall's own files. Raises UserError."""

    def __init__(
        self,
        command: Sequence[str],
        documents: Sequence[Document],
        agent: str | None,
        secret: Sequence[str],
        openings: Openings,
    ) -> None:
        self.command, self.documents, self.openings = command, documents, openings
        self.ports = [inside.PROXY_PORT, inside.CHANNEL_PORT, *openings.host_ports]
        named = [*self.ports, *openings.published]
        if twice := next((port for port in named if named.count(port) > 1), None):
            raise UserError(f"port {twice} is named twice, or is one of callwall's own in the sandbox")
        if low := next((port for port in openings.host_ports if port < _FIRST_FREE_PORT), None):
            raise UserError(
                f"--host-port cannot take {low}, which is privileged: allow `localhost:{low}` in the policy"
            )
        if not shutil.which(command[0]):
            raise UserError(f"`{command[0]}` cannot be run: there is no such program")
        files = [file for document in documents for file in document.files if os.path.isfile(file)]
        self.site = prepare_site(command, agent_of(command, agent), secret, files)
        layout, disk = self.site.layout, Disk()
        root, *others = layout.trees or [layout.cwd]
        place = Place(layout.cwd, root, layout.home, worktrees=tuple(others))
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        policies = [PathRules(document, place, disk, agent, now) for document in documents]
        self.plan = plan_mounts(policies, layout, disk)
        if relinkable := [file for file in files if file in self.plan.relinkable]:
            raise UserError(f"{relinkable[0]} leads through a link that the program could replace: use its real path")
        if not any(each.access != "hidden" and is_within(each.path, layout.cwd) for each in self.plan.mounts) and (
            self.plan.access(layout.cwd) == "hidden"
        ):
            raise UserError(f"{layout.cwd} is unreadable under this policy, or is callwall's own: start elsewhere")
        self.git = git_view(self.plan, layout)
        self._sockets = plan_sockets(openings.sockets, openings.unix_sockets, self.plan)
        self.notice = [
            *notice(policies, self.plan, self.site, openings.in_words()),
            *filter(None, [self._sockets.notice]),
        ]

    def could_be_replaced(self, file: str) -> bool:
        """Saving a file from outside often replaces it, which takes away a mount on it."""
        return any(self.plan.access(os.path.dirname(each)) == "write" for each in (file, os.path.realpath(file)))

    @contextmanager
    def started(self) -> Iterator["Started"]:
        bubblewrap, seccomp = find_bubblewrap(self.plan), seccomp_program(self._sockets.can_be_made)
        with ExitStack() as stack:
            published = {port: stack.enter_context(_listener(port)) for port in self.openings.published}
            scratch = stack.enter_context(ExitStack())
            words = partial(self._arguments, scratch.enter_context(tempfile.TemporaryDirectory(prefix="callwall-")))
            sandbox = Sandbox(bubblewrap, words, seccomp, self.ports, self._sockets.for_landlock)
            stack.callback(sandbox.close)
            yield Started(sandbox, published, scratch)

    def _arguments(self, scratch: str, empty: int) -> list[str]:
        plan, layout = self.plan, self.site.layout
        own = [os.path.realpath(file) for file in self.documents[-1].files]
        texts = {inside.POLICY_LIST: msgspec.json.encode(own)} | self.git.texts
        sources = dict(self._sockets.mounts)
        for number, (path, text) in enumerate(texts.items()):
            sources[path] = f"{scratch}/text-{number}"
            with open(sources[path], "wb") as file:
                file.write(text)
        spelled = self.site.links | {os.path.abspath(each): os.path.realpath(each) for each in self.openings.sockets}
        links = {path: to for path, to in spelled.items() if path != to and self._is_missing(path)}
        links = {path: to for path, to in links.items() if links.keys().isdisjoint(parents(path))}
        hooks = ["--dir", inside.HOOKS_HOME] * self._sockets.can_be_made
        return [*arguments(plan, scratch, sources, links, self.git.tracked, empty), *hooks, "--chdir", layout.cwd]

    def _is_missing(self, link: str) -> bool:
        """Whether it lies where the sandbox starts out empty."""
        return self.plan.access(link) in ("private", "hidden")


class Started(Struct):
    sandbox: Sandbox
    published: dict[int, socket.socket]
    scratch: ExitStack  # to be closed once the mounts are made, which keep what they need of it


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UserError(
            f"--publish: port {port} cannot be opened on this machine: {os.strerror(error.errno or 0)}"
        ) from None
