"""An HTTP server on the loopback interface, from which the stand-ins for services are made."""

import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

TOKEN = "planted-7f3a9c1e5b"
SPOILED = ["corrupt", "corrupt body", "cut short", "not deflated", "not JSON", "hung up"]


def trusted_tls(monkeypatch, folder):
    """Return a server's side of TLS, with a certificate that `requests` trusts for the rest of the test."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(folder / "authority.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(folder / "authority.pem"))
    return context


class Server(ThreadingHTTPServer):
    """Serves a `Handler` on a free port of the loopback interface, over `tls` if that is given."""

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status, content):
        data = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", self.headers.get("Accept", "application/json"))
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def spoil(self, how):
        """Spoil the reply to a request that was carried out, in one of the ways of `SPOILED`."""
        if how in ("corrupt body", "cut short", "not deflated", "not JSON"):
            self.send_response(200)
            self.send_header("Content-Type", self.headers.get("Accept", "application/json"))
            self.send_header("Content-Length", "5" if how.startswith("not") else "500")
            self.send_header("Content-Encoding", "deflate" if how == "not deflated" else "identity")
            self.end_headers()
            self.wfile.write(b'[{"id')
        if how.startswith("corrupt"):  # A record of TLS, written past the encryption, so that it fails its check.
            socket.socket.sendall(self.connection, b"\x17\x03\x03\x00\x20" + bytes(32))

    def log_message(self, *_):
        pass
