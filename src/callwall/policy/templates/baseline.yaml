# For any agent: record every call, keep off private networks, and ask before what cannot be undone.
#
# Rules are tried from the top, and the first that matches decides. After each edit:
#   callwall lint policy.yaml --strict && callwall test policy.yaml
# To see why one call gets its verdict:
#   callwall check policy.yaml bash '{"command": "git push --force"}'
name: baseline

# Record every call, and ask before what cannot be undone. `callwall init -t parts/common -` prints it.
# Once the log shows what your agent needs, `callwall learn` writes a policy that denies the rest.
extends: parts/common

# Guards read every call, whatever the rules say: `ssrf` denies private destinations, `dlp` masks secrets,
# `injection` holds text that tries to take over a model, and `provenance` holds what is sent to an address
# that only an outsider gave. To make an exception:
# guards:
#   ssrf: {allow: ["localhost:3000"]}
#   dlp: {except_tools: ["vault.*"]}
#   provenance: {allow: ["*@corp.example"]}

rules:
  - label: no private networks or cloud metadata
    notes: These addresses hand out credentials, or reach services that trust the network.
    egress:
      deny:
        - 169.254.169.254
        - metadata.google.internal
        - 10.0.0.0/8
        - 172.16.0.0/12
        - 192.168.0.0/16
        - 127.0.0.0/8
        - 169.254.0.0/16
        - "::1/128"
        - fc00::/7
        - fe80::/10
      # The most specific entry decides. An internal host needs an entry here and in `guards.ssrf.allow`.
      allow: []
    verdict: deny
    severity: critical

  # Rules on effects cover every tool: a shell under any name, inline code, a patch or a file tool.
  - label: wiping the system needs a person
    notes: This cannot be undone.
    when:
      effects.commands:
        runs: [rm -r|-R|--recursive /|~|/etc|/usr|/var|/home, dd of=/dev/sd*|of=/dev/nvme*|of=/dev/disk*]
    verdict: pending_approval
    severity: high

  # The relay prices each model request, so this stops an agent that is stuck in a loop.
  - label: a run spends at most 25 dollars
    stage: inbound
    verdict: cap_cost
    cap_cost_cents: 2500

tests:
  - name: ordinary work goes ahead
    tool: bash
    arguments: {command: "git status && rm -rf build"}
    expect: audit
  - name: a forced push waits, however it is spelled
    tool: bash
    arguments: {command: "cd app && git push origin main --force"}
    expect: pending_approval
  - name: wiping the disk waits
    tool: shell.exec
    arguments: {command: "sudo rm -fr /"}
    expect: pending_approval
  - name: deleting a repository waits
    tool: github.delete_repository
    expect: pending_approval
  - name: the metadata service is out of reach
    stage: egress
    destination: "http://169.254.169.254/latest/meta-data/"
    expect: {verdict: deny, rule: no private networks or cloud metadata}
  - name: so is a public name that resolves to a private address
    stage: egress
    destination: files.example.com
    addresses: [10.0.0.7]
    expect: deny
  - name: public hosts are reachable
    stage: egress
    destination: "api.example.com:443"
    expect: audit
  - name: a card number is masked
    tool: notes.add
    arguments: {text: "card 4242 4242 4242 4242"}
    expect: {verdict: sanitize, arguments: {text: "card [REDACTED]"}}
  - name: a run is stopped at its budget
    calls:
      - {stage: inbound, run_id: one, cost_cents: 2400, expect: allow}
      - {stage: inbound, run_id: one, cost_cents: 200, expect: deny}
