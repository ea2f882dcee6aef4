-- What a decision read beside its arguments and context. It is erased with them.
ALTER TABLE events ADD COLUMN inputs TEXT NOT NULL DEFAULT '';

-- Keyed digests of the run, agent and context that the pair's approval is for.
ALTER TABLE pairs ADD COLUMN scopes TEXT NOT NULL DEFAULT '';

-- Model requests whose cost is reserved and not yet settled.
CREATE TABLE reservations (
    event_id TEXT NOT NULL,
    series TEXT NOT NULL,
    open_ended INTEGER NOT NULL,
    erase_at BIGINT NOT NULL,
    PRIMARY KEY (event_id, series)
) WITHOUT ROWID;
CREATE INDEX reservations_by_series ON reservations (series, erase_at);
