"""A machine that has joined a server: it judges by itself, under the server's signed policy."""
