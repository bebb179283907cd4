"""Servers on loopback: object stores, and a proxy in front of one that misbehaves on request."""

import base64
import http.client
import io
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
from support import ROOT, Program, save

SECRET = "not-a-real-secret"
AZURITE = ROOT / ".venv/azurite/node_modules/.bin/azurite-blob"


def environment(endpoint, **more):
    """Nothing of the machine's own, so that no real key or metadata address can be used."""
    keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": SECRET}
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true", **keys, **more}


@contextmanager
def listening(command, env):
    """Runs a server whose `command` ends with its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, str(port)], env={**env, "PATH": os.environ["PATH"]}, **quiet) as process:
        try:
            while process.poll() is None:
                with socket.socket() as attempt:
                    if attempt.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def s3_server():
    return listening(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p"], environment("http://127.0.0.1")
    )


@contextmanager
def azure_server(container):
    """Microsoft's emulator with one container, and the environment that leads to it."""
    from azure.storage.blob import BlobServiceClient

    key = base64.b64encode(SECRET.encode()).decode()
    flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    with listening(
        [AZURITE, *flags, "--blobHost", "127.0.0.1", "--blobPort"], {"AZURITE_ACCOUNTS": f"tests:{key}"}
    ) as port:
        url = f"http://127.0.0.1:{port}/tests"
        BlobServiceClient(url, {"account_name": "tests", "account_key": key}).create_container(container)
        yield {
            "AZURE_STORAGE_ENDPOINT": url,
            "AZURE_STORAGE_ACCOUNT_NAME": "tests",
            "AZURE_STORAGE_ACCOUNT_KEY": key,
        }


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer_in_chunks(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() in ("etag", "content-range"):
                self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in [*(body[start : start + 5000] for start in range(0, len(body), 5000)), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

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
            reply = self.answer_in_chunks if proxy.is_chunked else partial(self.answer, cut=fault == "cut")
            reply(answer.status, answer.getheaders(), answer.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    """`fault(number, request)` gives None, a status, or "drop", "cut" or "whole"."""

    request_queue_size = 256
    is_chunked = False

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


class Bucket(Program):
    """The program, with a bucket of its own behind a proxy."""

    def __init__(self, port, proxy):
        super().__init__(["--quiet"])
        self.proxy, self.name, self.env = proxy, uuid.uuid4().hex, environment(proxy.url)
        self.url = f"s3://{self.name}"
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://127.0.0.1:{port}",
            aws_access_key_id="dummy",
            aws_secret_access_key=SECRET,
        )
        self.client.create_bucket(Bucket=self.name)

    def attempt(self, *args, **options):
        status, out, err = super().attempt(*args, env=self.env)
        assert SECRET not in out + err
        return status, out, err

    def put(self, key, data, **options):
        body = data if isinstance(data, bytes) else save("local/" + key, data, **options).read_bytes()
        self.client.put_object(Bucket=self.name, Key=key, Body=body, ACL="public-read")
        return f"{self.url}/{key}"

    def get(self, key):
        return io.BytesIO(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())

    def keys(self):
        return [entry["Key"] for entry in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]
