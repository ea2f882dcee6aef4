"""Writing the audit log: events, their masking and their chain."""
