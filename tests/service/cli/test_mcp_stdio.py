import json
import os
import subprocess
import sys

from tests.support.server import API_KEY

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def test_no_character_splits_a_message_on_standard_output(local_server, open_box):
    box = open_box(local_server)
    box.put("f", "é\u2028b\u2029c\x85d".encode())
    requests = [
        {"id": 1, "method": "initialize", "params": HELLO},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "read", "arguments": {"path": "f"}}},
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "toolbay", "mcp", "--session", box.id],
        env=os.environ | {"TOOLBAY_URL": local_server.url, "TOOLBAY_API_KEY": API_KEY},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as relay:
        for request in requests:
            print(json.dumps(request | {"jsonrpc": "2.0"}), file=relay.stdin, flush=True)
        relay.stdout.readline()
        (answer,) = relay.stdout.readline().splitlines()
    assert "é\u2028b\u2029c\x85d" in json.loads(answer)["result"]["content"][0]["text"]
