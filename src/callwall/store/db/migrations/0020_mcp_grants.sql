-- A user's authorization at an MCP server. Its tokens are in the vault, under its id.
CREATE TABLE mcp_grants (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    server_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    connected_at BIGINT NOT NULL,
    -- Grows with each refresh, which one worker at a time may do.
    version BIGINT NOT NULL DEFAULT 0,
    leased_until BIGINT NOT NULL DEFAULT 0,
    UNIQUE (server_id, user_id)
);

-- The agent keys that its user lets use a grant, for as long as they have this owner.
CREATE TABLE mcp_grant_keys (
    key_id TEXT NOT NULL,
    grant_id TEXT NOT NULL,
    owner TEXT NOT NULL,
    PRIMARY KEY (key_id, grant_id)
);

-- The authorization server that a configured client belongs to.
ALTER TABLE mcp_servers ADD COLUMN issuer TEXT;
