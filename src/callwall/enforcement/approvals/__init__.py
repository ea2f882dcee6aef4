"""Holds, and reviewers' decisions on them."""
