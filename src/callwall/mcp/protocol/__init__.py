"""MCP's messages and framing, without I/O."""
