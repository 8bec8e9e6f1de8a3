"""The life of a session: creation, the warm pool, snapshots, leases and clean-up."""
