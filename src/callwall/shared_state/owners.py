"""Who made what a provider keeps. Names and owners are digests."""

from collections.abc import Callable, Iterable

from callwall.store import Store, now
from callwall.store.db.database import Transaction
from callwall.store.tables import STORED_OWNERS


def owners_of(store: Store, names: Iterable[str]) -> list[set[str]]:
    """Only a response has several, where a local server repeats its ids."""
    with store.read() as tx:
        return [{owner for (owner,) in STORED_OWNERS.where(tx, name=name).tuples("owner")} for name in names]


def owner_writer(names: Iterable[str], owner: str, lasting: int | None) -> Callable[[Transaction], None]:
    def write(tx: Transaction) -> None:
        for name in names:
            if not lasting:  # the name of a file that has gone can be given to another
                STORED_OWNERS.where(tx, name=name).delete()
            STORED_OWNERS.upsert(tx, {"name": name, "owner": owner}, erase_at=lasting and now() + lasting)

    return write
