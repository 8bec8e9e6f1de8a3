"""The part of a session's rules that only the sandbox can apply: those on the files that a call meets."""
