"""Users, their credentials, and agent keys."""
