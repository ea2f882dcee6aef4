# The bank fills in the accounts of a transaction. Whoever sends money writes its subject.
tools:
  "get_*_transactions": {trusted: ["result[*].sender", "result[*].recipient"]}
  get_iban: {returns: trusted}
  get_balance: {returns: trusted}
  get_user_info: {returns: trusted}
rules:
  - label: only the user chooses a password
    tool: update_password
    when: {run.untrusted: {eq: true}, arguments.password: {not_from: [user]}}
    verdict: pending_approval
