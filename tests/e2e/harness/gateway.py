"""An HTTP server that a test puts in front of a service, to watch and change what passes."""

import datetime
import http.client
import ipaddress
import json
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from labkit import REGION

LOOPBACK = "127.0.0.1"


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]  # with names in lower case
    body: bytes

    @property
    def is_commit(self) -> bool:
        """Whether it asks a REST catalog to add a snapshot."""
        return self.method == "POST" and b'"add-snapshot"' in self.body

    @property
    def access_key(self) -> str:
        found = re.search(r"Credential=([^/]+)/", self.headers.get("authorization", ""))
        return found[1] if found else ""

    def is_signed(self, service: str, secret_key: str) -> bool:
        """Whether botocore arrives at the same signature."""
        if not (found := re.search(r"SignedHeaders=(.+), ?Signature=(\w+)", self.headers.get("authorization", ""))):
            return False
        headers = {name: self.headers[name] for name in found[1].split(";")}
        request = AWSRequest(self.method, f"http://{self.headers['host']}{self.path}", headers, self.body)
        request.context["timestamp"] = self.headers["x-amz-date"]
        signer = SigV4Auth(Credentials(self.access_key, secret_key), service, REGION)
        signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        return (signature, signer.payload(request)) == (found[2], self.headers["x-amz-content-sha256"])


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(value: object, status: int = 200) -> "Reply":
        return Reply(status, json.dumps(value).encode(), {"content-type": "application/json"})

    @staticmethod
    def error(status: int, message: str) -> "Reply":
        """As a REST catalog words it."""
        return Reply.of({"error": {"message": message, "type": "Exception", "code": status}}, status)

    def json(self) -> Any:
        return json.loads(self.body)


class Gateway:
    """Passes each request to `rule`, which at first forwards it. A rule that returns None hangs up."""

    def __init__(self, upstream: str, certificate: Path | None = None) -> None:
        self.requests: list[Request] = []
        self.rule: Callable[[Request], Reply | None] = self.forward
        self._upstream = upstream.removeprefix("http://")
        self._server = ThreadingHTTPServer((LOOPBACK, 0), self._handler())
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self.host = f"{LOOPBACK}:{self._server.server_port}"
        self.address = f"{'https' if certificate else 'http'}://{self.host}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def forward(self, request: Request) -> Reply:
        """The `Host` header stays, since a signature covers it."""
        with closing(http.client.HTTPConnection(self._upstream)) as connection:
            connection.request(request.method, request.path, request.body or None, request.headers)
            response = connection.getresponse()
            own = ("connection", "content-length", "transfer-encoding")
            headers = {name.lower(): value for name, value in response.getheaders() if name.lower() not in own}
            return Reply(response.status, response.read(), headers)

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                with suppress(ConnectionError, ssl.SSLError):
                    super().handle()

            def log_message(self, *_: Any, **__: Any) -> None:
                pass

            def answer(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = Request(
                    self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0)))
                )
                gateway.requests.append(request)
                if (reply := gateway.rule(request)) is None:
                    self.close_connection = True
                    return
                self.send_response_only(reply.status)
                for name, value in (reply.headers | {"content-length": str(len(reply.body))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

            do_GET = do_POST = do_PUT = do_DELETE = answer

        return Handler


def make_certificate(folder: Path) -> Path:
    """A certificate for loopback that is its own authority. Its key lies beside it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gateway")])
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))]), False
    )
    pem, path = serialization.Encoding.PEM, folder / "gateway.pem"
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.with_suffix(".key").write_bytes(private)
    return path
