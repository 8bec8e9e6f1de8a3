"""Prints the text of `openapi/openapi.json`."""

import json

from toolbay.server.app import create_app


def render() -> str:
    return json.dumps(create_app().openapi(), indent=2, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    print(render(), end="")
