"""The HTTP server: routes, MCP, previews, the console, and the wiring of the service."""
