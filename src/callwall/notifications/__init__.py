"""Messages for people: queued with what they report, then sent to Slack, PagerDuty or a webhook."""
