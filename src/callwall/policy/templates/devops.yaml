# For an agent that runs infrastructure: it may look freely, but destroying things and production need a person.
#
# Scripts are parsed, so quoting, flag order, `sudo`, `ssh` and `sh -c` do not get past a rule.
# A script that cannot be read for certain is held.
name: devops

# Record every call, and ask before what cannot be undone. `callwall init -t parts/common -` prints it.
extends: parts/common

# Opening hours below are in this zone.
timezone: UTC

# The `ssrf` guard denies private addresses. Name the internal hosts that the agent needs:
# guards:
#   ssrf: {allow: ["grafana.internal:443", "10.20.0.0/16"]}

rules:
  - label: changing infrastructure needs a person
    notes: Show the change with a plan or a dry run first.
    when:
      effects.risks: {in: [changes_infrastructure]}
    verdict: pending_approval
    severity: high

  - label: running commands in a pod, or wiping a system, needs a person
    when:
      effects.commands:
        runs: [kubectl|oc exec, rm -r|-R|--recursive /|~|/etc|/usr|/var|/home]
    verdict: pending_approval
    severity: high

  - label: reading secrets needs a person
    notes: Whatever the agent reads goes to the model's provider.
    when:
      effects.risks: {in: [shows_credentials]}
    verdict: pending_approval
    severity: high

  # A deployment that names no environment counts as production.
  - label: no production deployments out of hours
    notes: Nobody is there to roll it back.
    tool: &deployments ["deploy", "deploy_*", "*.deploy", "*.deploy_*", "*.rollback"]
    when: &production
      arguments.environment: {not_in: [dev, development, test, staging, preview]}
    outside_hours: {start: "08:00", end: "17:00", days: [mon, tue, wed, thu, fri]}
    verdict: deny

  - label: production deployments need a person
    tool: *deployments
    when: *production
    verdict: pending_approval
    severity: high

  - label: at most 3 restarts in 10 minutes
    notes: A service that keeps failing needs a person, not another restart.
    tool: "*restart*"
    sequence:
      window_seconds: 600
      steps: [{match: "*restart*", min_count: 4}]
    verdict: pending_approval

tests:
  - {name: looking goes ahead, tool: bash, arguments: {command: "kubectl get pods -A && terraform plan"}, expect: audit}
  - name: deleting waits, wherever the flags stand
    tool: bash
    arguments: {command: "kubectl -n shop delete deployment cart"}
    expect: {verdict: pending_approval, severity: critical}
  - name: also on another machine
    tool: bash
    arguments: {command: "ssh ci.example.com 'cd infra && terraform destroy'"}
    expect: pending_approval
  - {name: applying waits, tool: bash, arguments: {command: "terraform apply -auto-approve"}, expect: pending_approval}
  - {name: a dry run goes ahead, tool: bash, arguments: {command: "kubectl apply -f a.yaml --dry-run=server"}, expect: audit}
  - {name: a secret waits, tool: bash, arguments: {command: "kubectl get secret db -o yaml"}, expect: pending_approval}
  - {name: staging goes ahead at night, tool: deploy, arguments: {environment: staging}, at: "2027-01-05T03:00:00Z", expect: audit}
  - {name: production waits by day, tool: deploy, arguments: {environment: prod}, at: "2027-01-05T10:00:00Z", expect: pending_approval}
  - {name: and is denied at night, tool: deploy, arguments: {environment: prod}, at: "2027-01-05T03:00:00Z", expect: deny}
  - name: a restart loop is stopped
    calls:
      - {tool: restart_service, run_id: incident, expect: audit}
      - {tool: restart_service, run_id: incident, expect: audit}
      - {tool: restart_service, run_id: incident, expect: audit}
      - {tool: restart_service, run_id: incident, expect: pending_approval}
