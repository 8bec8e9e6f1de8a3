"""What runs in pods besides the sandbox agent, and the kit image's builder. Standard library only."""
