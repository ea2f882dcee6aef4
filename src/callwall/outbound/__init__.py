"""The way out of this machine, for every client of callwall's own: the company's proxy and CA, and public addresses."""
