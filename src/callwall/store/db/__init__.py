"""SQLite and PostgreSQL behind one transaction API, and their migrations."""
