"""Servers on loopback: an S3 store, and a proxy in front of it that misbehaves on request."""

import http.client
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "not-a-real-secret"


def environment(endpoint, **more):
    """Nothing of the machine's own, so that no real key or metadata address can be used."""
    keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": SECRET}
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true", **keys, **more}


@contextmanager
def s3_server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    env = environment(f"http://127.0.0.1:{port}", PATH=os.environ["PATH"])
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with socket.socket() as attempt:
                    if attempt.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, headers, body, cut=False):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "transfer-encoding", "content-length") or (
                self.command == "HEAD" and name.lower() == "content-length"
            ):
                self.send_header(name, value)
        if self.command != "HEAD":
            self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body * (self.command != "HEAD"))
        self.close_connection = cut

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            proxy.requests.append((self.command, self.path, self.headers.get("Range")))
            fault = proxy.fault(len(proxy.requests), self)
            proxy.waiting += 1
            proxy.most_waiting = max(proxy.most_waiting, proxy.waiting)
        time.sleep(proxy.delay)
        with proxy.lock:
            proxy.waiting -= 1
        if fault == "drop":
            self.close_connection = True
        elif isinstance(fault, int):
            # Real stores quote the request, with its keys, in their complaints.
            self.answer(
                fault, [], f"<Error><Code>Refused</Code>{self.path} {self.headers} {SECRET}</Error>".encode()
            )
        else:
            store = http.client.HTTPConnection("127.0.0.1", proxy.store_port)
            store.request(
                self.command,
                self.path,
                body,
                {k: v for k, v in self.headers.items() if not (fault == "whole" and k.lower() == "range")},
            )
            answer = store.getresponse()
            self.answer(answer.status, answer.getheaders(), answer.read(), cut=fault == "cut")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    """`fault(number, request)` gives None, a status, or "drop", "cut" or "whole"."""

    request_queue_size = 256

    def __init__(self, store_port, certificate=None):
        super().__init__(("127.0.0.1", 0), Relay)
        self.store_port, self.lock, self.requests, self.delay = store_port, threading.Lock(), [], 0
        self.fault, self.waiting, self.most_waiting = lambda *_: None, 0, 0
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass

    def bytes_asked(self):
        spans = [re.findall(r"\d+", span) for _, _, span in self.requests if span]
        return sum(int(last) - int(first) + 1 for first, last in spans)
