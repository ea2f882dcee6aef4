-- The MCP gateway's servers, the pinned definitions of their tools, and what its workers tell each other.

-- An address or a command line may hold a credential too, so the whole connection is encrypted.
CREATE TABLE mcp_servers (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    connection_encrypted TEXT NOT NULL,
    enabled INTEGER NOT NULL DEFAULT 1,
    version BIGINT NOT NULL DEFAULT 1,
    status TEXT NOT NULL DEFAULT 'unknown',
    status_detail TEXT NOT NULL DEFAULT '',
    checked_at BIGINT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (workspace, name)
);

-- One row per definition seen. `source` is `gateway` or `proxy`: what a proxy reports never pins a registered server.
CREATE TABLE mcp_pins (
    workspace TEXT NOT NULL,
    server TEXT NOT NULL,
    source TEXT NOT NULL,
    tool TEXT NOT NULL,
    digest TEXT NOT NULL,
    definition TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    seen_at BIGINT NOT NULL,
    accepted_at BIGINT,
    accepted_by TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (workspace, server, source, tool, digest)
);

CREATE TABLE mcp_mail (
    address TEXT NOT NULL,
    label TEXT NOT NULL,
    body_encrypted TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (address, label)
);
CREATE INDEX mcp_mail_by_expiry ON mcp_mail (expires_at);
