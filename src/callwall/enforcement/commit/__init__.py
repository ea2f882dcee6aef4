"""Group commit: many decisions in one transaction."""
