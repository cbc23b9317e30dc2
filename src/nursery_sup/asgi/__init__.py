"""Serving HTTP with Hypercorn, for the dashboard and the MCP server."""
