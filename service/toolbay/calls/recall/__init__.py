"""Searches a session's earlier calls, and gives their results back. The journal is the only source."""
