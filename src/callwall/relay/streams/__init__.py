"""The streams that are not server-sent events: how each is cut into events, and how events are written into it."""
