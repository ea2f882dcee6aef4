"""Follows a script without running it, to find each command that might run."""
