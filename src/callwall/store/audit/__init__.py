"""Verifying, exporting and pruning the audit log."""
