"""The server's settings. `root` has the top level and loads them; each other module has a group of tables."""
