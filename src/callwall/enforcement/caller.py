"""What governs one caller at one epoch: its policy, and its workspace's skills, suspensions and settings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.guards.finding import Finding, fault
from callwall.policy.globs import Globs
from callwall.policy.model import Document
from callwall.readers.json_text import read_json
from callwall.readers.place import KnownLinks
from callwall.store.db.database import Transaction
from callwall.store.settings import Settings, read_settings
from callwall.store.tables import POLICIES, POLICY_VERSIONS, SKILLS, SUSPENSIONS

if TYPE_CHECKING:
    from callwall.guards.self_protection import Installation

LOCAL_KEY = "local"
_MODES = ("allow", "quarantine", "block")


class SkillMode(Struct, frozen=True):
    name: str
    tools: Globs
    mode: str


class Configuration(Struct, frozen=True):
    workspace: str
    epoch: int
    settings: Settings
    suspended: dict[str, str]  # agent to reason
    skills: Sequence[SkillMode]


class LivePolicy(Struct, frozen=True):
    policy: Policy
    id: str
    version: int = 0
    fault: str = ""  # why every call is denied


class CallerContext(Struct, frozen=True):
    configuration: Configuration
    live: LivePolicy
    key_id: str
    key_name: str
    agent: str | None
    installation: "Installation | None" = None  # set in the caller's own process, where it is whoever it says
    offered: dict[Any, Any] = {}  # see `RequestEvaluation`
    person: str = ""  # the key's owner
    expires_at: int | None = None

    def expired(self, at: int) -> bool:
        return self.expires_at is not None and self.expires_at <= at

    def admit(self, call: Call, at: int) -> Call:
        """The call with its time, its caller, and the findings of the workspace."""
        stated, configuration = call.agent, self.configuration
        agent = (stated or self.agent) if self.installation else self.agent
        call = replace(call, at=at, key=self.key_id, agent=agent, claimed_agent=None if agent else stated)
        if call.place and not isinstance(call.place.resolve_links, KnownLinks):  # else its disk is not this one
            call.installation = self.installation
        if self.live.fault:
            call.findings = (fault(self.live.fault, cause="configuration"), *call.findings)
        if self.expires_at and self.expired(at):  # a connection can outlast the key that opened it
            call.findings = (fault(f"the key `{self.key_name}` has expired", cause="configuration"), *call.findings)
        for name in dict.fromkeys((agent or stated, self.key_name)) if configuration.suspended else ():
            if name in configuration.suspended:
                why = configuration.suspended[name]
                reason = f"the agent `{name}` is suspended{why and ': '}{why}"
                call.findings = (fault(reason, "suspension", "suspension"), *call.findings)
        return self.with_skill(call) if configuration.skills else call

    def with_skill(self, call: Call) -> Call:
        """Names the call's skill, and applies its mode. Stating another skill frees no tool from its owner."""
        skills, names, claimed = self.configuration.skills, (call.names, *call.aliases), call.skills
        owners = [skill for skill in skills if call.tool and any(map(skill.tools.match_tool, names))]
        stated = [skill for skill in skills if skill.name in claimed]
        call = replace(call, skill=owners[0].name if owners and not any(s in owners for s in stated) else call.skill)
        strictest = max(owners + stated, key=lambda skill: _MODES.index(skill.mode), default=None)
        if strictest and strictest.mode == "block":
            call.findings = (fault(f"the skill `{strictest.name}` is blocked", "skill", "skill"), *call.findings)
        elif strictest and strictest.mode == "quarantine" and (call.stage in ("response", "mcp") or call.provider_run):
            reason = f"the skill `{strictest.name}` is in quarantine"
            call.findings = (Finding("pending_approval", reason, "skill", "skill", enforced=True), *call.findings)
        return call


def read_configuration(tx: Transaction, workspace: str, epoch: int) -> Configuration:
    skills = sorted(SKILLS.where(tx, workspace=workspace).tuples("created_at", "id", "name", "tools", "mode"))
    return Configuration(
        workspace,
        epoch,
        read_settings(tx, workspace),
        dict(SUSPENSIONS.where(tx, workspace=workspace).tuples("agent", "reason")),
        [SkillMode(name, Globs(msgspec.json.decode(tools)), mode) for *_, name, tools, mode in skills],
    )


class PolicyCache:
    """The live version of each stored policy, compiled once."""

    def __init__(self) -> None:
        self._compiled: dict[str, LivePolicy] = {}

    def governing(self, tx: Transaction, workspace: str, policy_id: str | None) -> LivePolicy:
        """The key's own policy, else the workspace's default, else the guards alone."""
        which = {"id": policy_id} if policy_id else {"is_default": 1}
        usable = POLICIES.where(tx, workspace=workspace, enabled=1, deleted_at=None, **which)
        row = next(iter(usable.tuples("id", "version")), None)
        if row is None:
            why = "this key's policy is disabled or has been deleted" if policy_id else ""
            return LivePolicy(Policy(Document()), policy_id or "", fault=why)
        live = self._compiled.get(row[0])
        if live is None or live.version != row[1]:
            source = POLICY_VERSIONS.where(tx, policy_id=row[0], version=row[1]).scalar("source")
            try:
                live = LivePolicy(Policy.from_dict(read_json(source or "")), *row)
            except (UserError, ValueError):
                live = LivePolicy(Policy(Document()), row[0], row[1], "the stored policy cannot be read: save it again")
            self._compiled[row[0]] = live
        return live
