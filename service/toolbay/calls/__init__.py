"""The call pipeline, and the tools that the service runs itself."""
