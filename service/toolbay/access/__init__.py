"""Keys, tenants, credentials, idempotency keys and rate limits."""
