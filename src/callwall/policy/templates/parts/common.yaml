# What the templates share: record every call, and ask before what cannot be undone.
#
# A call that no rule matches goes ahead, and is recorded.
default_verdict: audit

# A tool that is always denied is taken out of a model request, instead of failing the request.
on_inbound_deny: strip

# In the relay, the model gets a denial as a tool's error and goes on, so the run does not end there.
on_response_deny: continue

rules:
  # This covers every tool, and commands inside scripts and inline code. What cannot be read is held too.
  - label: what cannot be undone needs a person
    notes: Show what would change with a plan or a dry run, and leave the change to the user unless they approve this.
    when:
      effects.risks: {in: [destroys_data, destroys_infrastructure, rewrites_history]}
    verdict: pending_approval
    severity: critical
