"""Files as the tools open, change and remove them. Every path here is real: its links are resolved."""

CONTENT = {"max_length": 32 * 1024 * 1024}
"""Field metadata for an argument that contains a file's text: all that a call's body can carry."""
