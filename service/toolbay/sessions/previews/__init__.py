"""The previews of sessions: their records, host names and traffic limits."""
