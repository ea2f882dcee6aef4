"""Judges recorded or written calls under a policy, without running or logging them."""
