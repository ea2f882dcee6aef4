"""Periodic jobs, and their two schedulers: a server's, and one beside an embedded client."""

CHECKPOINT_SECONDS = 60
