"""Searching and counting the audit log."""
