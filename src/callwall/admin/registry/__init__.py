"""Registered MCP servers, skills, tool pins and model upstreams."""
