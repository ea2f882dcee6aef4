"""What governs one caller at one epoch: its policy, and its workspace's skills, suspensions and settings."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from callwall.enforcement.evaluation import Reckoning
from callwall.enforcement.floors import Floor
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.policy.globs import Globs
from callwall.policy.model import Document
from callwall.readers.json_text import read_json
from callwall.store.db.database import Transaction
from callwall.store.settings import Settings, read_settings

LOCAL_KEY = "local"
_MODES = ("allow", "quarantine", "block")


class Skill(Struct, frozen=True):
    name: str
    tools: Globs
    mode: str


class Configuration(Struct, frozen=True):
    workspace: str
    epoch: int
    settings: Settings
    suspended: dict[str, str]  # agent to reason
    skills: Sequence[Skill]


class LivePolicy:
    def __init__(self, policy: Policy, policy_id: str, version: int = 0, fault: str = "") -> None:
        self.policy = policy
        self.id = policy_id
        self.version = version
        self.fault = fault  # why every call is denied

    @cached_property
    def reads_hours(self) -> bool:
        return any(rule.hours for rule in self.policy.document.rules)

    @cached_property
    def reads_context(self) -> bool:
        conditions = (condition for rule in self.policy.document.rules for condition in rule.conditions)
        return not all(condition.path.startswith(("arguments", "$")) for condition in conditions)


class CallerContext(Struct, frozen=True):
    configuration: Configuration
    live: LivePolicy
    key_id: str
    key_name: str
    agent: str | None
    trusts_names: bool = False  # in its own process, a caller is whoever it says
    offered: dict[Any, Reckoning] = {}  # tools that have been offered, where nothing else bears on the verdict

    def admit(self, call: Call, at: int) -> tuple[Call, str, tuple[Floor, ...]]:
        """The call as the engine must see it, the agent's name for the log, and what the workspace demands."""
        if self.trusts_names:
            name = agent = call.agent or self.agent
        else:
            name, agent = self.agent or call.agent, self.agent
        call = replace(call, at=at, key=self.key_id, agent=agent)
        floors: tuple[Floor, ...] = ()
        configuration = self.configuration
        if self.live.fault:
            floors += (Floor("deny", self.live.fault),)
        if configuration.suspended:
            for known_as in (name, self.key_name):
                if known_as in configuration.suspended:
                    why = configuration.suspended[known_as]
                    floors += (Floor("deny", f"the agent `{known_as}` is suspended{why and ': '}{why}", "suspension"),)
        if configuration.skills:
            floors += _skill_floors(call, configuration.skills)
        return call, name or "", floors


def _skill_floors(call: Call, skills: Sequence[Skill]) -> tuple[Floor, ...]:
    """Also names the call's skill. Stating another skill frees no tool from the one that owns it."""
    owners = [skill for skill in skills if call.tool and skill.tools.match_tool(call.tool)]
    stated = [skill for skill in skills if skill.name == call.skill]
    if owners and not any(skill in owners for skill in stated):
        call.skill = owners[0].name
    strictest = max(owners + stated, key=lambda skill: _MODES.index(skill.mode), default=None)
    if strictest and strictest.mode == "block":
        return (Floor("deny", f"the skill `{strictest.name}` is blocked", "skill"),)
    if strictest and strictest.mode == "quarantine" and (call.stage in ("response", "mcp") or call.provider_run):
        return (Floor("pending_approval", f"the skill `{strictest.name}` is in quarantine", "skill"),)
    return ()


def read_configuration(tx: Transaction, workspace: str, epoch: int) -> Configuration:
    skills = tx.all("SELECT name, tools, mode FROM skills WHERE workspace = ? ORDER BY created_at, id", (workspace,))
    return Configuration(
        workspace,
        epoch,
        read_settings(tx, workspace),
        dict(tx.all("SELECT agent, reason FROM suspensions WHERE workspace = ?", (workspace,))),
        [Skill(name, Globs(msgspec.json.decode(tools)), mode) for name, tools, mode in skills],
    )


class PolicyCache:
    """The live version of each stored policy, compiled once."""

    def __init__(self) -> None:
        self._compiled: dict[str, LivePolicy] = {}

    def governing(self, tx: Transaction, workspace: str, policy_id: str | None) -> LivePolicy:
        """The key's own policy, else the workspace's default, else the guards alone."""
        which, parameters = ("id = ?", (workspace, policy_id)) if policy_id else ("is_default = 1", (workspace,))
        row = tx.one(
            f"SELECT id, version FROM policies WHERE workspace = ? AND {which} AND enabled = 1 AND deleted_at IS NULL",
            parameters,
        )
        if row is None:
            fault = "this key's policy is disabled or has been deleted" if policy_id else ""
            return LivePolicy(Policy(Document()), policy_id or "", fault=fault)
        live = self._compiled.get(row[0])
        if live is None or live.version != row[1]:
            source = tx.value("SELECT source FROM policy_versions WHERE policy_id = ? AND version = ?", row)
            try:
                live = LivePolicy(Policy.from_dict(read_json(source or "")), *row)
            except (UserError, ValueError):
                live = LivePolicy(Policy(Document()), row[0], row[1], "the stored policy cannot be read: save it again")
            self._compiled[row[0]] = live
        return live
