import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import docker

from toolbay.backends.docker import transfers


class UnchunkedEngine(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body := b'{"status": "a"}\n{"status": "b"}\n')))
        self.end_headers()
        self.wfile.write(body)


def test_an_answer_that_is_not_chunked_gives_each_event():
    with HTTPServer(("127.0.0.1", 0), UnchunkedEngine) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        with docker.APIClient(f"tcp://127.0.0.1:{server.server_port}", "1.41") as api:
            api.trust_env = False
            pulled = list(transfers.pull(api, "app", "latest", None))
            built = list(transfers.build(api, b"FROM app\n", "built", {}))
        server.shutdown()
    assert pulled == built == [{"status": "a"}, {"status": "b"}]
