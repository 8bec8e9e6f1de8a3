"""This server as one of several replicas, and its connections to the others."""
