"""A webhook and a mail server on loopback, which keep what they are sent."""

import email.policy
import json
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler


class Hook(BaseHTTPRequestHandler):
    """A path of three digits is answered with that status. `/slow` is answered once the server's gate is open."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.heard.append((self.path, self.headers, body))
        if self.path == "/slow" and not self.server.gate.is_set():
            self.server.gate.wait()
            return
        self.send_response(int(self.path[1:]) if self.path[1:].isdecimal() else 204)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class Mailbox(socketserver.StreamRequestHandler):
    """It refuses mail for `unknown`."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.heard.append(email.message_from_bytes(data, policy=email.policy.default))
            self.wfile.write(b"550 no such user\r\n" if b"<unknown@" in line else b"250 ok\r\n")


@contextmanager
def listening(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.heard, server.gate, server.daemon_threads = [], threading.Event(), True
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.gate.set()
            server.shutdown()
