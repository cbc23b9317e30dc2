"""The MCP server: the daemon's operations and the workspace's tools, for coding assistants."""
