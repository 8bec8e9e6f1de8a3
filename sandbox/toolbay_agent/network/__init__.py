"""The sandbox's end of the egress proxy. The service makes every decision, and reads every request."""
