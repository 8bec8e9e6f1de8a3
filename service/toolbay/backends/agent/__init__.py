"""The connection to the sandbox agent, which is the same on every back end."""
