name: shop
default_verdict: audit
guards:
  provenance: {verdict: deny}   # by default, a person is asked
rules:
  - label: Large refunds need a person
    notes: Check the order and the customer's history before you approve.
    tool: refund_customer
    when:
      arguments.amount: {gt: 500}
    verdict: pending_approval
    severity: high

  - label: No destructive commands
    tool: shell.exec
    when:
      arguments.command: {runs: ["rm -r|-R|--recursive", "git push -f|--force*"]}
    verdict: deny
    severity: critical
    alert: true

  - label: The warehouse is read-only
    tool: db.query
    when:
      arguments.sql: {not_sql_kind: [read]}
    verdict: deny
    severity: high
    alert: true

  - label: No customers' addresses in chat
    tool: chat.post
    verdict: sanitize
    sanitize: {presets: [email, phone]}

  - label: Mail stays with our customers
    tool: email.send
    when:
      arguments.to: {not_regex: '@example\.com$'}
    verdict: pending_approval
    shadow: true

  - label: A report may cost two dollars
    agent_scope: analyst
    verdict: cap_cost
    cap_cost_cents: 200

  - label: Reading is fine
    tool: ["crm.get_*", docs.search, db.query, files.read]
    verdict: allow
