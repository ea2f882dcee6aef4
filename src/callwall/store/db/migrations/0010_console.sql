-- Forms that were sent, so that a double click or a reload does nothing twice. An answer may hold a one-time secret.
CREATE TABLE sent_forms (
    id TEXT PRIMARY KEY,
    answer_encrypted TEXT NOT NULL DEFAULT '',
    erase_at BIGINT NOT NULL
);
CREATE INDEX sent_forms_by_erasure ON sent_forms (erase_at);

-- The hold's binding, which outlives it here, so that a reviewer learns that the same call was rejected before.
ALTER TABLE holds ADD COLUMN call_digest TEXT;
CREATE INDEX holds_rejected ON holds (call_digest) WHERE state = 'rejected';
-- How often the call came again while it waited. Each time is logged as held.
ALTER TABLE holds ADD COLUMN repeats BIGINT NOT NULL DEFAULT 0;
CREATE INDEX holds_by_run ON holds (workspace, run_id);

-- Whether the server listed this definition when it last listed the tool.
ALTER TABLE mcp_pins ADD COLUMN offered INTEGER NOT NULL DEFAULT 1;

-- A removed workspace keeps its log.
ALTER TABLE workspaces ADD COLUMN removed_at BIGINT;
