"""The HTTP gateway's side that faces MCP clients."""
