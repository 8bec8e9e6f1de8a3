"""Results that several tools and operations share, and that the service shows in its API."""
