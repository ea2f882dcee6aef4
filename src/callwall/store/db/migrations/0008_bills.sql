-- Model requests whose cost may yet be corrected. `counted` is what stands against their caps today.
CREATE TABLE open_bills (
    event_id TEXT PRIMARY KEY,
    account_encrypted TEXT NOT NULL,
    counted BIGINT NOT NULL,
    -- While the request is in flight: its worker renews the lease, and `if_lost` is counted once that runs out.
    lease_until BIGINT,
    if_lost BIGINT NOT NULL DEFAULT 0,
    -- A keyed digest of the id of the background response that will state the cost.
    reply TEXT,
    erase_at BIGINT NOT NULL
);
CREATE INDEX open_bills_by_lease ON open_bills (lease_until);
CREATE INDEX open_bills_by_reply ON open_bills (reply);

-- The size of each response, conversation and cache that a provider keeps, under a keyed digest of its id.
CREATE TABLE stored_contexts (
    context TEXT PRIMARY KEY,
    tokens BIGINT NOT NULL,
    erase_at BIGINT NOT NULL
);
CREATE INDEX stored_contexts_by_age ON stored_contexts (erase_at);
