"""The Model Context Protocol, as one more front on the call pipeline."""
