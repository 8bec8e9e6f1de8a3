"""The tools that the operator adds in the configuration."""
