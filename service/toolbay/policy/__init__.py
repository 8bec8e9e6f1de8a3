"""Rules, shell analysis, hooks and masking. Nothing here knows of sessions or the database."""
