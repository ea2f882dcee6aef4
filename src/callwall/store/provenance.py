"""Runs' provenance in the database. Only keyed digests are stored, with the names of the tools that gave them."""

import hashlib
from collections.abc import Collection, Sequence

import msgspec

from callwall.engine.provenance.record import Fact, RunState, Scope
from callwall.ids import DAY, SECOND
from callwall.store.db.database import Transaction, placeholders, storable
from callwall.store.store import Store

_KEYS_PER_STATEMENT = 512
_ROWS_PER_STEP = 20_000
_GRACE = 60 * SECOND  # a run is kept this much longer, so that a result that teaches nothing seldom needs a write


class StoredRecord:
    """One workspace's, within one transaction. To add to it, hold the workspace's lock."""

    def __init__(self, store: Store, tx: Transaction, workspace: str, idle_days: int) -> None:
        self._store, self._tx, self._workspace, self._idle = store, tx, workspace, idle_days * DAY
        self._states: dict[Scope, RunState | None] = {}
        self._expiries: dict[Scope, int] = {}

    def _run(self, scope: Scope) -> str:
        return self._store.digest("provenance", ascii((self._workspace, scope)).encode())

    def _digests(self, run: str, keys: Collection[str]) -> list[str]:
        """Keyed for each run, so that the store does not show which runs share a value."""
        start = hashlib.blake2b(key=self._store.digest("values of a run", run.encode()).encode(), digest_size=12)
        digests = []
        for key in keys:
            (digester := start.copy()).update(key.encode(errors="surrogatepass"))
            digests.append(digester.hexdigest())
        return digests

    def state(self, scope: Scope) -> RunState | None:
        if scope not in self._states:
            row = self._tx.one("SELECT state, expires_at FROM provenance_runs WHERE run = ?", (self._run(scope),))
            text, self._expiries[scope] = row or ("", 0)
            self._states[scope] = msgspec.json.decode(text, type=RunState) if text else None
        return self._states[scope]

    def sources(self, scope: Scope, keys: Collection[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        if not keys or not (state := self.state(scope)) or not state.size:
            return found
        run = self._run(scope)
        names = dict(zip(digests := self._digests(run, keys), keys, strict=True))
        for start in range(0, len(digests), _KEYS_PER_STATEMENT):
            some = digests[start : start + _KEYS_PER_STATEMENT]
            some += [""] * ((1 << (len(some) - 1).bit_length()) - len(some))  # few statements to keep prepared
            query = f"SELECT value, source FROM provenance WHERE run = ? AND value IN ({placeholders(len(some))})"
            for digest, source in self._tx.all(query, (run, *some)):
                found.setdefault(names[digest], []).append(source)
        return found

    def save(self, scope: Scope, state: RunState, facts: Sequence[Fact], at: int) -> None:
        if not facts and state == self._states.get(scope) and 0 <= self._expiries[scope] - at - self._idle <= _GRACE:
            return
        run, self._states[scope], self._expiries[scope] = self._run(scope), state, at + self._idle + _GRACE
        self._tx.run(
            "INSERT INTO provenance_runs (run, state, expires_at) VALUES (?, ?, ?)"
            " ON CONFLICT (run) DO UPDATE SET state = excluded.state, expires_at = excluded.expires_at",
            (run, msgspec.json.encode(state).decode(), self._expiries[scope]),
        )
        digests = self._digests(run, [key for key, _ in facts])
        rows = [(run, digest, storable(source)) for digest, (_, source) in zip(digests, facts, strict=True)]
        self._tx.insert_rows("provenance", ("run", "value", "source"), rows, "ON CONFLICT DO NOTHING")

    def approved(self, hold_ids: Collection[str]) -> list[str]:
        query = "SELECT 1 FROM holds WHERE id = ? AND workspace = ? AND state IN ('approved', 'used')"
        return [hold_id for hold_id in hold_ids if self._tx.one(query, (hold_id, self._workspace))]


def prune_provenance(store: Store, at: int) -> None:
    """Drops the runs that have been idle. Each step locks only briefly."""
    with store.read() as tx:
        idle = tx.all("SELECT run FROM provenance_runs WHERE expires_at < ?", (at,))
    while idle:
        with store.write() as tx:
            dropped = 0
            while idle and dropped < _ROWS_PER_STEP:
                (run,) = idle.pop()
                if tx.run("DELETE FROM provenance_runs WHERE run = ? AND expires_at < ?", (run, at)):
                    dropped += 1 + tx.run("DELETE FROM provenance WHERE run = ?", (run,))
