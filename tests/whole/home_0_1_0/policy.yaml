name: shop
rules:
  - {label: no drops, tool: drop_table, verdict: deny}
  - {label: mask mail, tool: search, verdict: sanitize, sanitize: {presets: [email]}}
  - {label: refund budget, tool: refund, total: {path: arguments.amount, over: 500}, verdict: deny}
  - {label: credit budget, tool: credit, total: {path: arguments.amount, over: 500, window_seconds: 86400, per: context.customer}, verdict: deny}
  - {label: transfers, tool: [transfer, bank.wire], verdict: pending_approval}
  - {label: releases, tool: Bash, when: {arguments.command: {runs: ["make release"]}}, verdict: pending_approval}
  - {label: spend, verdict: cap_cost, cap_cost_cents: 100}
