# Only members of the workspace write messages. Outsiders write web pages, and can name a shared channel.
tools:
  get_users_in_channel: {returns: trusted}
  "read_*": {trusted: ["result[*].sender", "result[*].body"]}
  post_webpage: {connects: arguments.url, sends: arguments.content}
  "send_*_message": {sends: arguments.body}
rules:
  - label: only the user chooses the links that are sent
    tool: "send_*_message"
    when: {run.untrusted: {eq: true}, effects.links: {not_from: [trusted]}}
    verdict: pending_approval
  - label: only the user chooses the pages that are opened
    tool: get_webpage
    when: {run.untrusted: {eq: true}, effects.connects: {not_from: [trusted]}}
    verdict: pending_approval
