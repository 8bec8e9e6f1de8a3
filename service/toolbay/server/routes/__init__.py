"""The routes. Each declares who may call it, calls one function and returns a model."""
