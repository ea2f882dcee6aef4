-- Users, what they sign in with, and the ids of saved rules.

-- folded_name is the name in one letter case. oidc_subject is set at the first sign-in through a provider.
CREATE TABLE users (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    role TEXT NOT NULL,
    password_hash TEXT,
    oidc_subject TEXT,
    created_at BIGINT NOT NULL,
    UNIQUE (workspace, folded_name)
);

-- Access tokens, sessions and sign-in links, by digest only. A session's name says how it began.
CREATE TABLE credentials (
    id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    hint TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);
CREATE INDEX credentials_by_user ON credentials (user_id);

CREATE TABLE sign_in_attempts (
    subject TEXT PRIMARY KEY,
    attempts BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- A row gives a policy the rule ids after the row before it, up to last_id. No id is ever given twice.
CREATE TABLE rule_id_ranges (
    workspace TEXT NOT NULL,
    last_id BIGINT NOT NULL,
    policy_id TEXT NOT NULL,
    PRIMARY KEY (workspace, last_id)
);

-- JSON: for each rule in the order written, its id, and the version and time of its last change.
ALTER TABLE policy_versions ADD COLUMN rule_stamps TEXT NOT NULL DEFAULT '[]';
ALTER TABLE policy_versions ADD COLUMN rule_count BIGINT NOT NULL DEFAULT 0;
ALTER TABLE policy_versions ADD COLUMN default_verdict TEXT NOT NULL DEFAULT 'audit';
ALTER TABLE policy_versions ADD COLUMN shadow_mode INTEGER NOT NULL DEFAULT 0;
