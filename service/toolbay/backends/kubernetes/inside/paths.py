"""Where things are in a pod."""

from toolbay_agent.layout import KIT_DIR, TOOLBAY_DIR

LAUNCH = f"{KIT_DIR}/bin/launch"
RELAY = f"{KIT_DIR}/bin/relay"
SOURCE_DIR = f"{KIT_DIR}/source"
"""The sandbox agent, and the few modules of the service that run in pods."""
AGENT = f"{SOURCE_DIR}/toolbay_agent/__main__.py"
JOBS = f"{SOURCE_DIR}/toolbay/backends/kubernetes/inside/__main__.py"

KIT_COPY_DIR = f"{TOOLBAY_DIR}/copy"
"""Where the first init container sees the volume that the others have as the kit."""
VOLUME_DIR = f"{TOOLBAY_DIR}/volume"
"""The whole claimed volume. The sandbox itself sees only the numbered directories in it."""
ORIGINAL_DIR = f"{TOOLBAY_DIR}/original"
"""The volume that is being copied into that one."""
ANSWER_FILE = "/dev/termination-log"
"""The kubelet puts its first 4 KiB into the pod's status."""
