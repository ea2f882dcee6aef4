-- The anomalies for which a notice has been queued, so that each is told once.
CREATE TABLE noticed_anomalies (
    workspace TEXT NOT NULL,
    id TEXT NOT NULL,
    erase_at BIGINT NOT NULL,
    PRIMARY KEY (workspace, id)
);
CREATE INDEX noticed_anomalies_by_erasure ON noticed_anomalies (erase_at);
