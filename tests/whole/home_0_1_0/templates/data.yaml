# For an agent that queries databases: reads go ahead, writes need a person, and some tables are off limits.
#
# Queries are parsed, so letter case, comments, a second statement or a write inside WITH do not get past
# a rule. What a function does is not seen: also give the agent a database role with no more rights than it needs.
name: data
default_verdict: audit
on_inbound_deny: strip

rules:
  # Tools call their argument `query` or `sql`, so each rule stands twice. Delete the one that you do not need.
  # A query that cannot be parsed is in doubt, and is denied here. Adding `dialect: postgres` beside the
  # operator reads queries in that dialect alone.
  - label: no sensitive tables
    notes: Credentials and payment data are not for analysis.
    tool: &sql_tools ["*sql*", "db.*", "postgres.*", "bigquery.*", "snowflake.*", run_query, execute_query]
    when:
      arguments.query: &sensitive
        sql_table: [credentials, secrets, api_keys, "*password*", "*_tokens", payment_cards, pg_shadow, pg_authid]
    verdict: deny
    severity: critical
  - {label: no sensitive tables (sql), tool: *sql_tools, when: {arguments.sql: *sensitive}, verdict: deny}

  - label: no changes to the schema or to rights
    notes: These go through a migration.
    tool: *sql_tools
    when:
      arguments.query: &structural {sql_kind: [ddl, other]}
    verdict: deny
    severity: high
  - {label: no changes to the schema or to rights (sql), tool: *sql_tools, when: {arguments.sql: *structural}, verdict: deny}

  - label: writes need a person
    tool: *sql_tools
    when:
      arguments.query: &writes {sql_kind: [insert, update, delete]}
    verdict: pending_approval
  - {label: writes need a person (sql), tool: *sql_tools, when: {arguments.sql: *writes}, verdict: pending_approval}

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
  - name: a large extract waits
    tool: db.export
    arguments: {table: orders, limit: 500000}
    expect: pending_approval
