"""Stored policies, their rules and their versions."""
