-- Runs that have had a prompt or a result. `run` is a keyed digest, and `state` is JSON.
CREATE TABLE provenance_runs (
    run TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    expires_at BIGINT NOT NULL
) WITHOUT ROWID;

-- Where each value of a run was met. `value` is a keyed digest that differs from run to run.
CREATE TABLE provenance (
    run TEXT NOT NULL,
    value TEXT NOT NULL,
    source TEXT NOT NULL,
    PRIMARY KEY (run, value, source)
) WITHOUT ROWID;
