-- hooked is a JSON list of the agents whose hook the machine last found in working order, or null if it has not said.
ALTER TABLE devices ADD COLUMN hooked TEXT;
ALTER TABLE devices ADD COLUMN departed INTEGER NOT NULL DEFAULT 0;

-- follows is a JSON list of the templates that the policy extends, and followed what they held when it last took them in.
ALTER TABLE policies ADD COLUMN follows TEXT;
ALTER TABLE policies ADD COLUMN followed TEXT;

-- One more summary of `events`: when each agent first and last used each tool. `value` pairs the two names.
CREATE TABLE tool_uses (
    workspace TEXT NOT NULL,
    value TEXT NOT NULL,
    calls BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, value)
) WITHOUT ROWID;
INSERT INTO tool_uses SELECT workspace, value, sum(calls), min(period) * 3600000000, max(last_at) FROM tallies
WHERE facet = 'use' AND seconds = 3600 GROUP BY workspace, value;
DELETE FROM tallies WHERE facet = 'use';
CREATE INDEX tool_uses_by_first ON tool_uses (workspace, first_at);

-- So that a search of the runs reads the index alone.
DROP INDEX runs_by_recency;
CREATE INDEX runs_by_recency ON runs (workspace, last_seq, last_at);
