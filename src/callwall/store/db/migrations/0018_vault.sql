-- Every credential that callwall presents to others. `kind` is what the value was encrypted for.
CREATE TABLE vault (
    workspace TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    secret_encrypted TEXT NOT NULL,
    PRIMARY KEY (workspace, kind, name)
);

INSERT INTO vault SELECT workspace, 'provider credential', name, credential_encrypted FROM upstreams
    WHERE credential_encrypted IS NOT NULL;

INSERT INTO vault SELECT workspace, 'mcp-connection', id, connection_encrypted FROM mcp_servers;

ALTER TABLE upstreams DROP COLUMN credential_encrypted;

ALTER TABLE mcp_servers DROP COLUMN connection_encrypted;
