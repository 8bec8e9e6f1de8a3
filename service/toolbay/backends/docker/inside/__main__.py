"""Runs the function that the argument names. Its arguments and its result are a line of JSON each."""

import importlib
import json
import os
import sys

if __name__ == "__main__":
    # Started by path, with no site directory.
    sys.path.insert(0, os.path.normpath(f"{__file__}/../../../../.."))
    module, name = sys.argv[1].split(".")
    function = getattr(importlib.import_module(f"toolbay.backends.docker.inside.{module}"), name)
    try:
        print(json.dumps(function(**json.loads(sys.stdin.readline()))), flush=True)
    except OSError as error:
        sys.exit(str(error))
