"""Drafts a policy from observed calls."""
