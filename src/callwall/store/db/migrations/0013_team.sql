-- People behind calls, and deciding in Slack.

-- owner is the name of the user whose calls the key makes.
ALTER TABLE agent_keys ADD COLUMN owner TEXT;
ALTER TABLE agent_keys ADD COLUMN expires_at BIGINT;

-- approvers is a JSON list of users' names, or null where any reviewer may approve.
ALTER TABLE holds ADD COLUMN person TEXT NOT NULL DEFAULT '';
ALTER TABLE holds ADD COLUMN key_name TEXT NOT NULL DEFAULT '';
ALTER TABLE holds ADD COLUMN claimed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE holds ADD COLUMN approvers TEXT;
UPDATE holds SET key_name = coalesce((SELECT name FROM agent_keys WHERE id = holds.key_id), '');
UPDATE holds SET claimed = 1 WHERE agent <> '' AND key_id IN (SELECT id FROM agent_keys WHERE coalesce(agent, '') = '');

ALTER TABLE users ADD COLUMN slack_id TEXT;
CREATE UNIQUE INDEX users_by_slack_id ON users (workspace, slack_id) WHERE slack_id IS NOT NULL;

-- Messages with buttons, until their hold's outcome is written into them.
CREATE TABLE slack_messages (
    target_id TEXT NOT NULL,
    hold_id TEXT NOT NULL,
    channel TEXT NOT NULL,
    ts TEXT NOT NULL,
    notice TEXT NOT NULL,
    erase_at BIGINT NOT NULL,
    PRIMARY KEY (target_id, hold_id)
);

-- The signatures of recent clicks, so that none counts twice.
CREATE TABLE slack_clicks (
    signature TEXT PRIMARY KEY,
    erase_at BIGINT NOT NULL
);
