"""Periodic work, and the two ways to run it: in a server, or beside an embedded client."""
