-- Who made each file, conversation, response and cache that a provider keeps for a key which the relay supplied.
-- `name` is the keyed digest of the provider's origin and the id, and `owner` that of the agent or its key.
CREATE TABLE stored_owners (
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    erase_at BIGINT,
    PRIMARY KEY (name, owner)
);
CREATE INDEX stored_owners_by_age ON stored_owners (erase_at);
