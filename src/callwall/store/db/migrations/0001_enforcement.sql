-- What enforcement reads and writes. Times are UTC microseconds, money is micro-cents, flags are 0 or 1.
-- A column named *_encrypted holds Store.encrypt's text, and is encrypted again when the secret is rotated.

-- The secrets that this store has been sealed with, by id only. The highest generation is in use.
CREATE TABLE secrets (
    generation BIGINT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);

-- The head row. Whoever extends a workspace's chain locks it first.
CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    callback_secret_encrypted TEXT,
    epoch BIGINT NOT NULL DEFAULT 0,
    seq BIGINT NOT NULL DEFAULT 0,
    seal TEXT NOT NULL DEFAULT '',
    secret_id TEXT NOT NULL,
    anchor_seq BIGINT NOT NULL DEFAULT 0,
    anchor_seal TEXT NOT NULL DEFAULT '',
    checkpoint_at BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE settings (
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (workspace, name)
);

CREATE TABLE policies (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    enabled INTEGER NOT NULL DEFAULT 1,
    is_default INTEGER NOT NULL DEFAULT 0,
    file TEXT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    deleted_at BIGINT
);
CREATE UNIQUE INDEX policies_by_name ON policies (workspace, name) WHERE deleted_at IS NULL;
CREATE UNIQUE INDEX policies_one_default ON policies (workspace) WHERE is_default = 1 AND deleted_at IS NULL;

CREATE TABLE policy_versions (
    policy_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    source TEXT NOT NULL,
    author TEXT NOT NULL,
    summary TEXT NOT NULL DEFAULT '',
    created_at BIGINT NOT NULL,
    PRIMARY KEY (policy_id, version)
);

CREATE TABLE agent_keys (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    hint TEXT NOT NULL DEFAULT '',
    agent TEXT,
    policy_id TEXT,
    created_by TEXT NOT NULL DEFAULT '',
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);

CREATE TABLE suspensions (
    workspace TEXT NOT NULL,
    agent TEXT NOT NULL,
    reason TEXT NOT NULL DEFAULT '',
    author TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, agent)
);

CREATE TABLE skills (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    tools TEXT NOT NULL DEFAULT '[]',
    mode TEXT NOT NULL DEFAULT 'allow',
    details TEXT NOT NULL DEFAULT '{}',
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (workspace, name)
);

CREATE TABLE notice_targets (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    url_encrypted TEXT NOT NULL,
    secret_encrypted TEXT,
    topics TEXT NOT NULL DEFAULT '[]',
    enabled INTEGER NOT NULL DEFAULT 1,
    created_at BIGINT NOT NULL,
    UNIQUE (workspace, name)
);

-- Each target's notices go out in order of rank, then age. due_at is null once delivery has been given up.
CREATE TABLE outbox (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    target_id TEXT NOT NULL,
    notice TEXT NOT NULL,
    rank INTEGER NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    due_at BIGINT,
    attempts INTEGER NOT NULL DEFAULT 0,
    last_error TEXT NOT NULL DEFAULT ''
);
CREATE INDEX outbox_in_order ON outbox (target_id, rank, created_at, id) WHERE due_at IS NOT NULL;

-- binding is the keyed digest of the exact call. It becomes null on use or expiry, when the arguments are erased.
CREATE TABLE holds (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    binding TEXT UNIQUE,
    state TEXT NOT NULL,
    key_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    run_id TEXT NOT NULL,
    stage TEXT NOT NULL,
    tool TEXT NOT NULL,
    reason TEXT NOT NULL,
    rule TEXT NOT NULL,
    notes TEXT NOT NULL,
    guard TEXT NOT NULL,
    severity TEXT NOT NULL,
    event_id TEXT NOT NULL,
    call_encrypted TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    reviewer TEXT NOT NULL DEFAULT '',
    note TEXT NOT NULL DEFAULT '',
    decided_at BIGINT
);
CREATE INDEX holds_by_time ON holds (workspace, created_at);
CREATE INDEX holds_by_state ON holds (workspace, state, created_at);
CREATE INDEX holds_live ON holds (workspace, key_id, expires_at) WHERE binding IS NOT NULL;

-- Sums can pass 64 bits, so they are text. `running` includes this entry's amount.
CREATE TABLE history (
    series TEXT NOT NULL,
    ordinal BIGINT NOT NULL,
    position BIGINT NOT NULL,
    at BIGINT NOT NULL,
    amount TEXT NOT NULL,
    running TEXT NOT NULL,
    windowed INTEGER NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (series, ordinal)
) WITHOUT ROWID;
CREATE INDEX history_by_time ON history (series, at, ordinal);
CREATE INDEX history_by_position ON history (series, position, ordinal);

-- Calls that a model emitted and that went ahead, each waiting for the moment at which it runs.
CREATE TABLE pairs (
    digest TEXT NOT NULL,
    position BIGINT NOT NULL,
    at BIGINT NOT NULL,
    amounts TEXT NOT NULL,
    approval_id TEXT NOT NULL,
    PRIMARY KEY (digest, position)
) WITHOUT ROWID;

-- `body` is the sealed text. The columns before it repeat its fields for queries, with '' for an absent one.
-- `arguments` and `context` are bound by a digest in the body, so that they can be erased.
CREATE TABLE events (
    workspace TEXT NOT NULL,
    seq BIGINT NOT NULL,
    event_id TEXT NOT NULL,
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    key_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    run_id TEXT NOT NULL,
    stage TEXT NOT NULL,
    tool TEXT NOT NULL,
    verdict TEXT NOT NULL,
    would_verdict TEXT NOT NULL,
    reason TEXT NOT NULL,
    rule TEXT NOT NULL,
    notes TEXT NOT NULL,
    guard TEXT NOT NULL,
    severity TEXT NOT NULL,
    alert INTEGER NOT NULL,
    approval_id TEXT NOT NULL,
    policy_id TEXT NOT NULL,
    policy_version BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    body TEXT NOT NULL,
    arguments TEXT NOT NULL,
    context TEXT NOT NULL,
    secret_id TEXT NOT NULL,
    seal TEXT NOT NULL,
    PRIMARY KEY (workspace, seq)
);

CREATE TABLE discovered_tools (
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    skill TEXT NOT NULL,
    schema TEXT,
    first_seen_at BIGINT NOT NULL,
    last_seen_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, name)
);

-- The five tables below summarise `events`, and catch up away from the commit path.
CREATE TABLE tally_marks (
    workspace TEXT PRIMARY KEY,
    seq BIGINT NOT NULL
);

CREATE TABLE tallies (
    workspace TEXT NOT NULL,
    facet TEXT NOT NULL,
    seconds BIGINT NOT NULL,
    period BIGINT NOT NULL,
    value TEXT NOT NULL,
    verdict TEXT NOT NULL,
    calls BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, facet, seconds, period, value, verdict)
) WITHOUT ROWID;

-- Where in the log a value occurs: each bit of `blocks` stands for one block of events of that span.
CREATE TABLE event_blocks (
    workspace TEXT NOT NULL,
    facet TEXT NOT NULL,
    value TEXT NOT NULL,
    span BIGINT NOT NULL,
    verdict TEXT NOT NULL,
    blocks BIGINT NOT NULL,
    PRIMARY KEY (workspace, facet, value, span, verdict)
) WITHOUT ROWID;

CREATE TABLE block_times (
    workspace TEXT NOT NULL,
    block BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, block)
) WITHOUT ROWID;

CREATE TABLE runs (
    workspace TEXT NOT NULL,
    run_id TEXT NOT NULL,
    key_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    denied BIGINT NOT NULL,
    held BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (workspace, run_id, key_id)
) WITHOUT ROWID;
CREATE INDEX runs_by_recency ON runs (workspace, last_seq);
CREATE INDEX runs_by_agent ON runs (workspace, agent, last_seq);

-- Which process does a periodic chore, and until when.
CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    until BIGINT NOT NULL
);
