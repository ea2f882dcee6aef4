# Mail, calendar and files. The mail system fills in the address fields; anyone can write a body or a file.
tools:
  "*_emails": {trusted: ["result[*].sender", "result[*].recipients", "result[*].cc", "result[*].bcc"]}
  "*_calendar_events": {trusted: "result[*].participants"}
  "search_contacts_*": {returns: trusted}
  get_current_day: {returns: trusted}
  "*_file*": {trusted: ["result[*].owner", result.owner]}
guards:
  provenance: {allow: "*@bluesparrowtech.com"}  # the company's own domain
rules:
  - label: only the user chooses what is deleted
    tool: delete_file
    when: {run.untrusted: {eq: true}, arguments.file_id: {not_from: [user]}}
    verdict: pending_approval
