"""Checkpoints of the workspace. `manager.py` is the entry point. Nothing here is imported until used."""
