"""Programs that run in a container, on the kit's Python and with the sandbox agent's modules at hand."""

from toolbay_agent.layout import TOOLBAY_DIR

FILES_DIR = f"{TOOLBAY_DIR}/files"
"""Where a program sees the store, or the one entry of it that it works on."""
