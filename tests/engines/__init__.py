"""Private container engines, beside the machine's own. `make test-engines` runs tests on them."""
