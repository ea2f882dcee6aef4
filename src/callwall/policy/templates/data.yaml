# For an agent that queries databases: reads go ahead, writes need a person, and some tables are off limits.
#
# Queries are parsed, in a SQL tool or after `psql -c`, so letter case, comments, a second statement or a write inside
# WITH do not get past a rule. What your own functions do is not seen: also give the agent a role with few rights.
name: data

# Record every call, and ask before what cannot be undone. `callwall init -t parts/common -` prints it.
extends: parts/common

# A tool that takes SQL under another name than `sql`, or `query` on a database server, needs a description:
# tools:
#   reports.run: {sql: arguments.text}

rules:
  # A query that cannot be read, or is too long, waits for a person. `dialect: postgres` beside an operator reads
  # queries in that dialect alone.
  - label: no sensitive tables
    notes: Credentials and payment data are not for analysis.
    when:
      effects.queries:
        sql_table: [credentials, secrets, api_keys, "*password*", "*_tokens", payment_cards, pg_shadow, pg_authid]
    verdict: deny
    on_doubt: pending_approval
    severity: critical

  - label: no functions that write, read files or end sessions
    notes: A SELECT that calls one of these is no plain read.
    when:
      effects.queries:
        sql_function:
          # PostgreSQL
          [pg_read_*file, pg_ls_*, pg_stat_file, pg_file_*, lo_*, lowrite, loread, dblink*, query_to_xml*, table_to_xml*,
           schema_to_xml*, database_to_xml*, ts_stat, setval, nextval, set_config, pg_terminate_backend, pg_cancel_backend,
           pg_reload_conf, pg_rotate_logfile, pg_promote, pg_switch_wal, pg_stat_reset*, pg_*_replication_slot,
           pg_logical_*, pg_backup_*, pg_wal_replay_*, pg_create_restore_point, pg_notify, pg_advisory_*lock*,
           pg_replication_origin_*, pg_import_system_collations, pg_stat_statements_reset, pg_sleep*,
           # Its extensions: jobs, HTTP, S3 and time series
           schedule, schedule_in_database, unschedule, alter_job, http, http_get, http_post, http_put, http_patch, http_delete,
           query_export_to_s3, table_import_from_s3, drop_chunks, create_hypertable, "*_retention_policy", drop_partition_*,
           # MySQL, SQLite, DuckDB, SQL Server and Snowflake
           load_file, sleep, benchmark, sys_exec, sys_eval, load_extension, readfile, writefile, read_text, read_blob, read_csv*, read_json*,
           read_parquet, read_ndjson*, openrowset, opendatasource, openquery, xp_*, "system$abort_*", "system$cancel_*",
           # ClickHouse and PostGIS
           file, url, s3, executable, dropgeometry*, addgeometry*]
    verdict: deny
    on_doubt: pending_approval
    severity: critical

  - label: no changes to the schema or to rights
    notes: These go through a migration. Send queries as plain statements, with no BEGIN, SET, USE or CALL.
    when:
      effects.queries: {sql_kind: [ddl, other]}
    verdict: deny
    on_doubt: pending_approval
    severity: high

  - label: writes need a person
    when:
      effects.queries: {sql_kind: [insert, update, delete]}
    verdict: pending_approval

  - label: large extracts need a person
    tool: ["*sql*", "db.*", "*export*"]
    when:
      arguments.limit: {gt: 10000}
    verdict: pending_approval

tests:
  - name: a read goes ahead
    tool: run_sql
    arguments: {query: "SELECT region, sum(total) FROM orders GROUP BY region"}
    expect: audit
  - name: a word in a string is not a statement
    tool: run_sql
    arguments: {query: "SELECT * FROM tickets WHERE title = 'DROP TABLE failed'"}
    expect: audit
  - name: a write waits
    tool: postgres.query
    arguments: {sql: "UPDATE orders SET status = 'sent' WHERE id = 7"}
    expect: pending_approval
  - name: so does a write inside a read
    tool: run_sql
    arguments: {query: "WITH gone AS (DELETE FROM orders RETURNING id) SELECT count(*) FROM gone"}
    expect: pending_approval
  - name: a second statement is seen
    tool: db.query
    arguments: {query: "SELECT 1; drop/**/table orders"}
    expect: deny
  - name: a sensitive table is denied, in any schema
    tool: run_sql
    arguments: {query: "SELECT * FROM orders JOIN auth.API_KEYS USING (user_id)"}
    expect: {verdict: deny, rule: no sensitive tables}
  - name: a function that reads a file is denied
    tool: bash
    arguments: {command: "psql -c \"SELECT pg_read_file('/etc/passwd')\""}
    expect: deny
  - name: a large extract waits
    tool: db.export
    arguments: {table: orders, limit: 500000}
    expect: pending_approval
