-- The model relay.

-- A null url is the server's own for that name. `public_only`: whoever gave the url may not reach private networks.
CREATE TABLE upstreams (
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    url TEXT,
    public_only INTEGER NOT NULL,
    credential_encrypted TEXT,
    updated_at BIGINT NOT NULL,
    updated_by TEXT NOT NULL,
    PRIMARY KEY (workspace, name)
);

-- Replies with a call that waits for a reviewer. `request` is the keyed digest of the request that got the reply.
CREATE TABLE held_replies (
    id TEXT PRIMARY KEY,
    key_id TEXT NOT NULL,
    request TEXT NOT NULL,
    approval_id TEXT NOT NULL,
    content_type TEXT NOT NULL,
    reply_encrypted TEXT NOT NULL,
    hide_usage INTEGER NOT NULL,
    erase_at BIGINT NOT NULL
);
CREATE INDEX held_replies_by_request ON held_replies (key_id, request);
CREATE INDEX held_replies_by_age ON held_replies (erase_at);

-- A provider that keeps a conversation expects a result for each call in it, also for those that were withheld.
-- `turn` is the keyed digest of the key and of the response's or the conversation's id.
CREATE TABLE owed_results (
    turn TEXT PRIMARY KEY,
    results_encrypted TEXT NOT NULL,
    erase_at BIGINT NOT NULL
);
CREATE INDEX owed_results_by_age ON owed_results (erase_at);
