"""Proves that a log is as it was written, or names the first event that is not."""

from collections.abc import Callable, Iterator, Sequence
from hmac import compare_digest

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from callwall.store.audit.checkpoints import Checkpoint, checkpoint_files, kept_checkpoints
from callwall.store.db.database import Row, Transaction
from callwall.store.keyring import Keyring
from callwall.store.log.chain import STORED_COLUMNS, digest_of, event_id_of, seal_of, seq_of
from callwall.store.log.events import QUERY_COLUMNS, Event, decode_body
from callwall.store.query.search import EventFilter, iter_events
from callwall.store.store import Store

PRUNE, ERASE, ROTATE = "log.prune", "log.erase", "secret.rotate"
_QUERIED = len(QUERY_COLUMNS)
_SEQ, _EVENT_ID = QUERY_COLUMNS.index("seq"), QUERY_COLUMNS.index("event_id")
SELECT_STORED = f"SELECT {', '.join(STORED_COLUMNS)} FROM events WHERE workspace = ?"


class Verification(Struct):
    workspace: str
    ok: bool = True
    events: int = 0  # how many were found sound
    pruned: int = 0
    erased: int = 0  # how many have had their arguments erased
    checkpoint: int | None = None  # the last event that a checkpoint vouches for
    unchecked: int = 0  # how many are newer than that, so that their removal would not show
    problem: str | None = None
    seq: int | None = None
    event_id: str | None = None


class Broken(Exception):
    def __init__(self, problem: str, seq: int | None = None, event_id: str | None = None) -> None:
        super().__init__(problem)
        self.seq = seq
        self.event_id = event_id


def _missing(problem: str, workspace: str, last_seq: int, last_seal: str) -> Broken:
    """Names the event that should follow this one."""
    return Broken(problem, last_seq + 1, event_id_of(workspace, last_seq + 1, last_seal))


def logged_workspaces(store: Store) -> list[str]:
    """Also those of which only events or checkpoints are left."""
    logged = []
    with store.read() as tx:
        if "events" in tx.tables():
            # A step through the index for each workspace, where DISTINCT would read every event.
            workspace = tx.value("SELECT min(workspace) FROM events")
            while workspace is not None:
                logged.append(str(workspace))
                workspace = tx.value("SELECT min(workspace) FROM events WHERE workspace > ?", (workspace,))
    return list(dict.fromkeys([*store.workspaces(), *logged, *checkpoint_files(store.checkpoints)]))


def verify_log(
    store: Store, workspace: str, checkpoints: Sequence[Checkpoint] = (), advance: Callable[[int], None] | None = None
) -> Verification:
    """`checkpoints` are used beside this machine's own. `advance` is told now and then how many events are done."""
    result = Verification(workspace)
    # Read before the log is, so that none is newer than the events that are seen.
    # A kept one that another secret signed belongs to another store that has used this directory.
    kept = [checkpoint for checkpoint in kept_checkpoints(store, workspace) if store.keyring.find(checkpoint.secret_id)]
    try:
        vouched = _genuine(store.keyring, [*kept, *(given for given in checkpoints if given.workspace == workspace)])
        with store.read() as tx:
            _verify(tx, store.keyring, result, vouched, advance)
    except Broken as broken:
        result.ok, result.problem, result.seq, result.event_id = False, str(broken), broken.seq, broken.event_id
    return result


def _genuine(keyring: Keyring, checkpoints: list[Checkpoint]) -> dict[int, list[Checkpoint]]:
    vouched: dict[int, list[Checkpoint]] = {}
    for checkpoint in checkpoints:
        secret = keyring.find(checkpoint.secret_id)
        if secret is None or not compare_digest(
            checkpoint.signature.encode(), checkpoint.expected_signature(secret).encode()
        ):
            raise Broken(f"the checkpoint of {checkpoint.at} was altered, or is not this store's")
        vouched.setdefault(checkpoint.seq, []).append(checkpoint)
    return vouched


def _verify(
    tx: Transaction,
    keyring: Keyring,
    result: Verification,
    vouched: dict[int, list[Checkpoint]],
    advance: Callable[[int], None] | None,
) -> None:
    if "events" not in tx.tables():
        raise Broken("every event was removed: the table `events` is gone")
    head = tx.one("SELECT seq, seal, anchor_seq, anchor_seal FROM workspaces WHERE id = ?", (result.workspace,))
    head_seq, head_seal, seq, seal = head or (0, "", 0, "")
    start, anchor = (seq, seal), (0, "")
    result.pruned = seq
    blanked: set[int] = set()
    for event in walk(tx, keyring, result.workspace, seq, seal):
        seq, seal = event.seq, event.seal
        for checkpoint in vouched.get(seq, ()):
            if checkpoint.seal != seal:
                problem = f"event {seq} is not the one in the checkpoint of {checkpoint.at}"
                raise Broken(f"{problem}: the log was cut and continued", seq, event.event_id)
        if event.erased:
            blanked.add(seq)
            result.erased += 1
        if event.kind == "change" and event.details:
            if event.action == PRUNE:
                anchor = event.details["through"], event.details["seal"]
            elif event.action == ERASE:
                blanked.difference_update(event.details["events"])
        result.events += 1
        if advance and not result.events % 1000:
            advance(result.events)
    if blanked:
        first = min(blanked)
        event_id = tx.value("SELECT event_id FROM events WHERE workspace = ? AND seq = ?", (result.workspace, first))
        raise Broken(f"event {first} was changed: its arguments are gone, and no erasure is logged", first, event_id)
    result.checkpoint = max(vouched, default=None)
    result.unchecked = seq - max(result.checkpoint or 0, result.pruned)
    if (end := max(head_seq, result.checkpoint or 0)) > seq:
        witness = "a checkpoint" if result.checkpoint == end else "the workspace's own count"
        problem = f"the tail was cut: the log ends at event {seq}, but {witness} shows {end}"
        raise _missing(problem, result.workspace, seq, seal)
    if start != anchor:
        problem = f"event {anchor[0] + 1} was removed: no sealed anchor allows for the log's start"
        raise _missing(problem, result.workspace, *anchor)
    if (head_seq, head_seal) != (seq, seal):
        raise Broken(f"the workspace's own count is {head_seq}, which does not match the log's last event, {seq}", seq)


def walk(tx: Transaction, keyring: Keyring, workspace: str, seq: int, seal: str) -> Iterator[Event]:
    """Each event of the log, which must start just after this one. Raises Broken at the first that is unsound."""
    secret_id = None
    for rows in tx.pages(f"{SELECT_STORED} ORDER BY seq", (workspace,)):
        for row in rows:
            seq += 1
            if row[_SEQ] != seq:
                if isinstance(row[_SEQ], int) and row[_SEQ] > seq:
                    problem = f"event {seq} was removed or moved: the next that is there is {row[_EVENT_ID]}"
                    raise _missing(problem, workspace, seq - 1, seal)
                raise Broken(f"an event was added, numbered {row[_SEQ]}", seq, str(row[_EVENT_ID]))
            event = sound_event(keyring, workspace, row, seal)
            if secret_id not in (None, row[-2]) and event.action != ROTATE:
                raise Broken(f"event {seq} is sealed with a secret that was not in use", seq, event.event_id)
            secret_id, seal = row[-2:]
            yield event


def check_event(store: Store, workspace: str, event_id: str) -> str | None:
    """What is wrong with one event's seal, if anything. Only `verify_log` can tell that none is missing."""
    seq = seq_of(event_id) or 0
    with store.read() as tx:
        row = tx.one(f"{SELECT_STORED} AND seq = ?", (workspace, seq))
        previous = tx.value(
            "SELECT seal FROM events WHERE workspace = ? AND seq = ?"
            " UNION ALL SELECT anchor_seal FROM workspaces WHERE id = ? AND anchor_seq = ?",
            (workspace, seq - 1) * 2,
        )
    if row is None or row[_EVENT_ID] != event_id:
        return "there is no such event"
    if previous is None:
        return "the event before it is missing"
    try:
        event = sound_event(store.keyring, workspace, row, previous)
    except Broken as broken:
        return str(broken)
    if event.erased and not any(
        change.action == ERASE
        and seq in (change.details or {}).get("events", ())
        and not check_event(store, workspace, change.event_id)
        for change in iter_events(store, workspace, EventFilter(kind="change", after=seq))
    ):
        return f"event {seq} was changed: its arguments are gone, and no erasure is logged"
    return None


def sound_event(keyring: Keyring, workspace: str, row: Row, previous: str) -> Event:
    seq, (body, arguments, context, inputs, secret_id, seal) = row[_SEQ], row[_QUERIED:]

    def broken(problem: str) -> Broken:
        return Broken(f"event {seq} {problem}", seq, str(row[_EVENT_ID]))

    try:
        event = decode_body(body)
    except (msgspec.DecodeError, TypeError):
        raise broken("was changed: its sealed text cannot be read") from None
    secret = keyring.find(secret_id)
    if secret is None:
        raise broken(f"names the secret {secret_id}, which is not here")
    if (event.workspace, event.seq) != (workspace, seq):
        raise broken(f"was moved or added: it was written as event {event.seq} of `{event.workspace}`")
    if seal != seal_of(secret, workspace, seq, previous, body):
        raise broken("was changed or added: its seal does not match")
    sealed = astuple(event)[:_QUERIED]
    if sealed != row[:_QUERIED]:
        column = next(name for name, one, other in zip(QUERY_COLUMNS, sealed, row, strict=False) if one != other)
        raise broken(f"was changed: its `{column}` differs from the sealed text")
    if (arguments, context, inputs) != ("", "", "") and (
        not (isinstance(arguments, str) and isinstance(context, str) and isinstance(inputs, str))
        or event.digest != digest_of(secret, arguments, context, inputs)
    ):
        raise broken("was changed: its arguments or context differ from what was sealed")
    event.arguments, event.context, event.inputs, event.seal = arguments, context, inputs, seal
    return event
