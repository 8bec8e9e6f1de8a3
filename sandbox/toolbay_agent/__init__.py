"""The sandbox agent: PID 1 of every sandbox, where the tools run. It uses only the standard library."""
