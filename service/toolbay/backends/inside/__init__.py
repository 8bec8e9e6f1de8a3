"""Programs that the local and kubernetes back ends both run in isolation. Standard library only."""
