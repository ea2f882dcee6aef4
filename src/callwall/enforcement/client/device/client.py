"""The client of an enrolled machine: the embedded one, under the bundle in place of a policy file."""

import os
import time
from contextlib import closing
from typing import TYPE_CHECKING

from msgspec.structs import replace

from callwall.enforcement.caller import CallerContext, Configuration, LivePolicy, SkillMode
from callwall.enforcement.client import HoldState, Outcome, RequestRule, Unavailable, UnknownHold, in_thread
from callwall.enforcement.client.device.background import keep_current
from callwall.enforcement.client.device.calls import DeviceCall
from callwall.enforcement.client.device.enrolment import KeptBundle, read_enrolment
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.enforcement.client.local import LocalClient
from callwall.enforcement.client.policy_cache import compiled, load_cached
from callwall.enforcement.devices.bundles import Terms
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.guards.finding import fault
from callwall.ids import DEFAULT_WORKSPACE
from callwall.machine import LocalInstallation
from callwall.policy.globs import Globs
from callwall.policy.model import Document
from callwall.readers.place import KnownLinks
from callwall.store import Store
from callwall.store.db.database import StoreError
from callwall.store.settings import Settings

if TYPE_CHECKING:
    from callwall.enforcement.devices.messages import HoldAnswer, HoldRequest

PROJECT_POLICY = ".callwall.yaml"
_SERVER_SECONDS = 5
_POLL_SECONDS = 1.0
_EXPIRED = fault(
    "this machine's copy of the policy has expired, since its server has not been reached for too long. "
    "The user must connect to it, and run `callwall sync`",
    cause="configuration",
)


class DeviceClient(EmbeddedClient):
    def __init__(self, project: Policy | None, agent: str | None = None) -> None:
        """With no `project`, each call's own root is searched for one."""
        super().__init__(Policy(Document()), agent)
        self._project = project
        self._found: Policy | None = None
        self._expires_at = 0

    def use(self, document: Document) -> None:
        self._project = Policy(document)
        self._replacements += 1

    def _read_caller(self) -> CallerContext:
        store, terms, document = self.store, Terms(), Document()
        epoch, enrolment = store.epoch(DEFAULT_WORKSPACE), read_enrolment(store.home)
        try:
            bundle, document = KeptBundle(store, enrolment).load()
            terms, self._expires_at = bundle.terms, bundle.expires_at
        except StoreError:
            raise
        except UserError as error:
            terms = Terms(fault=f"{error}. The user must run `callwall sync`")
        settings = Settings(terms.hold_seconds, history_days=terms.history_days)
        skills = [SkillMode(name, Globs(tools), mode) for name, tools, mode in terms.skills]
        configuration = Configuration(DEFAULT_WORKSPACE, epoch, settings, terms.suspended, skills)
        live = LivePolicy(compiled(document), terms.policy_id, terms.policy_version, terms.fault)
        # It names no person, since the holds that stay here are that person's own to answer.
        who = enrolment.device_id, enrolment.person, self._agent
        return CallerContext(configuration, live, *who, LocalInstallation(), expires_at=terms.key_expires_at)

    def decide(self, call: Call) -> Outcome:
        keep_current(self.store)
        answers: dict[str, HoldAnswer] = {}
        try:
            project = self._project or self._project_at(call)
        except (UserError, OSError) as error:
            project, call = None, call.with_finding(fault(f"the project's policy: {error}", cause="configuration"))

        def prepare(store: Store, caller: CallerContext, call: Call, at: int) -> DeviceCall:
            if project:
                caller = replace(caller, installation=LocalInstallation(project.document.files))
            if at >= self._expires_at and not caller.live.fault:
                call = call.with_finding(_EXPIRED)
            return DeviceCall(store, caller, call, at, project, answers)

        while not isinstance(result := self._decide(prepare, call), Outcome):
            answers[result.binding] = self._ask(result)
        return result

    async def decide_async(self, call: Call) -> Outcome:
        return await in_thread(self.decide, call)

    async def current_epoch(self) -> int:
        """What is listed to an agent must be as current as what is decided."""
        await in_thread(keep_current, self.store)
        return await super().current_epoch()

    async def request_rules(self) -> tuple[RequestRule, ...]:
        own = self._project.request_rules if self._project else ()
        return await LocalClient.request_rules(self) + RequestRule.all_of(own)

    def denies_all(self) -> str | None:
        return super().denies_all() or (_EXPIRED.reason if self.service.clock() >= self._expires_at else None)

    def _project_at(self, call: Call) -> Policy | None:
        is_here = call.place and not isinstance(call.place.resolve_links, KnownLinks)
        root = call.place and is_here and (call.place.root or call.place.cwd)
        if not (root and os.path.lexists(path := os.path.join(root, PROJECT_POLICY))):
            return None
        document, found = load_cached(path), self._found
        self._found = found = found if found and found.document == document else Policy(document)
        return found

    def _ask(self, question: "HoldRequest") -> "HoldAnswer":
        from callwall.enforcement.devices.messages import HoldAnswer

        try:
            with closing(read_enrolment(self.store.home).connect(_SERVER_SECONDS)) as server:
                return server.exchange("/device/hold", question, HoldAnswer)
        except Unavailable as error:
            return HoldAnswer(refusal=str(error))

    def wait(self, approval_id: str, seconds: float) -> HoldState:
        from callwall.enforcement.devices.messages import HoldQuery, HoldStatus

        deadline = time.monotonic() + seconds
        try:
            return super().wait(approval_id, seconds)
        except UnknownHold:
            pass
        with closing(read_enrolment(self.store.home).connect(_SERVER_SECONDS)) as server:
            while True:
                state = server.exchange("/device/state", HoldQuery(approval_id), HoldStatus).state
                if state != "pending" or (left := deadline - time.monotonic()) <= 0:
                    return state
                time.sleep(min(left, _POLL_SECONDS))

    async def wait_async(self, approval_id: str, seconds: float) -> HoldState:
        return await in_thread(self.wait, approval_id, seconds)
