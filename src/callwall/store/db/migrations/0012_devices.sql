-- On a server: one-time tokens with which a person enrols a machine.
CREATE TABLE device_invites (
    digest TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    person TEXT NOT NULL,
    policy_id TEXT,
    created_by TEXT NOT NULL,
    erase_at BIGINT NOT NULL
);

-- On a server: enrolled machines. Each has the id of its row in agent_keys, which holds its person and its policy.
CREATE TABLE devices (
    id TEXT PRIMARY KEY,
    machine TEXT NOT NULL,
    version TEXT NOT NULL DEFAULT '',
    agents TEXT NOT NULL DEFAULT '[]',
    held_policy_id TEXT NOT NULL DEFAULT '',
    held_policy_version BIGINT NOT NULL DEFAULT 0,
    bundle_sequence BIGINT NOT NULL DEFAULT 0,
    -- The last event of the machine's own log that has been dealt with.
    shipped_seq BIGINT NOT NULL,
    shipped_seal TEXT NOT NULL,
    shipped_at BIGINT NOT NULL,
    gaps BIGINT NOT NULL DEFAULT 0,
    last_seen_at BIGINT NOT NULL,
    silent INTEGER NOT NULL DEFAULT 0
);

-- On an enrolled machine: its signed bundle. `document` is the policy as loaded, and counts only if `seal` fits.
CREATE TABLE bundles (
    device_id TEXT PRIMARY KEY,
    payload TEXT NOT NULL,
    signature TEXT NOT NULL,
    document TEXT NOT NULL,
    seal TEXT NOT NULL
);

-- On an enrolled machine: denied calls for which an exception can still be asked.
CREATE TABLE denials (
    event_id TEXT PRIMARY KEY,
    binding TEXT NOT NULL,
    request_encrypted TEXT NOT NULL,
    requested INTEGER NOT NULL DEFAULT 0,
    erase_at BIGINT NOT NULL
);
CREATE INDEX denials_by_binding ON denials (binding, requested);
