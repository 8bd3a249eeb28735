"""Real servers on loopback, and the credentials that they and jobs need. None of them needs root."""

import base64
import datetime
import getpass
import hashlib
import http.server
import json
import os
import pwd
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import DTPHandler, FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from muster_testbed.grid import until
from tests.support.harness import free_port, listens, require

PEM = serialization.Encoding.PEM
# RFC 3820's mark of a proxy, with the policy "inherit all".
PROXY_INFO = x509.UnrecognizedExtension(
    x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), bytes.fromhex("300c300a06082b06010505071501")
)


@dataclass
class Identity:
    """A key and its certificates, the nearest first and the authority's last."""

    key: rsa.RSAPrivateKey
    chain: list[x509.Certificate]

    def write(self, path):
        """In the order of a proxy file: the certificate, its key, and those between it and the authority."""
        form = serialization.PrivateFormat.TraditionalOpenSSL
        key = self.key.private_bytes(PEM, form, serialization.NoEncryption())
        first, *rest = (certificate.public_bytes(PEM) for certificate in self.chain)
        return _write_secret(path, b"".join([first, key, *rest[:-1]]))


def certify(name, issuer=None, seconds=86400, *, proxy=False, age=0):
    """An identity for `name`; with no issuer, an authority."""
    key = rsa.generate_private_key(65537, 2048)
    above = issuer.chain[0].subject if proxy else [x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "Test")]
    subject = x509.Name([*above, x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer = issuer.key if issuer else key
    now = datetime.datetime.now(datetime.UTC)
    start, end = now - datetime.timedelta(seconds=age), now + datetime.timedelta(seconds=seconds)
    builder = x509.CertificateBuilder(
        issuer.chain[0].subject if issuer else subject, subject, key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(min(start, end)).not_valid_after(end)
    usage = x509.KeyUsage(True, False, True, False, False, not issuer, not issuer, False, False)
    builder = builder.add_extension(usage, critical=True)
    if proxy:
        builder = builder.add_extension(PROXY_INFO, critical=True)
    else:
        builder = builder.add_extension(x509.BasicConstraints(not issuer, None), critical=True)
        for extension in (
            x509.SubjectAlternativeName([x509.DNSName(name)]),
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        ):
            builder = builder.add_extension(extension, critical=False)
    return Identity(key, [builder.sign(signer, hashes.SHA256()), *(issuer.chain if issuer else [])])


def make_proxy(path, seconds, owner=None):
    """Write an X.509 proxy that is valid from now for that long, to the whole second."""
    owner = owner or certify("alice", certify("authority"), max(seconds, 0) + 86400, age=3600)
    return certify("1", owner, seconds, proxy=True).write(path)


def make_token(path, seconds):
    """Write a JWT, unlike any other, that is valid from now for that long."""
    now = time.time()
    parts = [{"alg": "none"}, {"iat": now, "exp": now + seconds, "jti": os.urandom(8).hex()}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts]
    return _write_secret(path, b".".join([*encoded, b"\n"]))


def _write_secret(path, content):
    draft = Path(f"{path}.new")
    draft.touch(0o600)
    draft.write_bytes(content)
    return draft.replace(path)


@dataclass
class Served:
    """A folder on a server. A test may change the settings while it runs."""

    root: Path
    base: str = ""
    cuts: list[int] = field(default_factory=list)
    """For each of the next downloads, after how many bytes it is cut."""
    offsets: list[int] = field(default_factory=list)
    """Where each download so far has started."""
    on_cut: object = lambda: None

    def url(self, name):
        return f"{self.base}/{quote(name)}"


@dataclass
class Web(Served):
    login: str = ""
    """The `user:password` that it demands."""
    answers: list[tuple[int, dict]] = field(default_factory=list)
    """Statuses and headers for the next requests, whatever they ask."""
    requests: list = field(default_factory=list)
    """The headers of each request so far."""
    ranges: bool = True
    if_range: bool = True
    cookie: str = ""
    """The `name=value` that it demands, and gives with a redirect to whoever lacks it."""
    headers: dict = field(default_factory=dict)
    """More of them, for each file that it sends."""
    paths: list = field(default_factory=list)
    """The path and query of each request so far."""
    framing: str = "length"
    """Or `chunked`, or `none`."""
    authority: Path | None = None
    """The file for SSL_CERT_FILE."""


class _WebHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        web = self.server.web
        web.requests.append(self.headers)
        web.paths.append(self.path)
        path = web.root / unquote(urlsplit(self.path).path).strip("/")
        if web.answers:
            self.answer(*web.answers.pop(0))
        elif web.login and self.headers["Authorization"] != f"Basic {base64.b64encode(web.login.encode()).decode()}":
            self.answer(401)
        elif web.cookie and self.headers["Cookie"] != web.cookie:
            self.answer(302, {"Set-Cookie": f"{web.cookie}; Path=/", "Location": self.path})
        else:
            with suppress(ConnectionError):
                getattr(self, self.command.lower())(web, path)

    do_GET = do_PUT = do_MKCOL = serve

    def answer(self, status, headers=None):
        self.send_response(status)
        for name, value in {"Connection": "close", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def get(self, web, path):
        if not path.is_file():
            return self.answer(404)
        size = path.stat().st_size
        with path.open("rb") as file:
            tag = f'"{hashlib.file_digest(file, "sha1").hexdigest()}"'
            resumes = web.ranges and self.headers["Range"] and (self.headers["If-Range"] == tag or not web.if_range)
            offset = file.seek(int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if resumes else 0)
            web.offsets.append(offset)
            framings = {"length": {"Content-Length": size - offset}, "chunked": {"Transfer-Encoding": "chunked"}}
            span = {"Content-Range": f"bytes {offset}-{size - 1}/{size}"} if resumes else {}
            self.answer(206 if resumes else 200, {"ETag": tag, **span, **web.headers, **framings.get(web.framing, {})})
            end = offset + web.cuts.pop(0) if web.cuts else size
            while chunk := file.read(min(1 << 16, end - file.tell())):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if web.framing == "chunked" else chunk)
        if end < size:
            return web.on_cut()
        return self.wfile.write(b"0\r\n\r\n" if web.framing == "chunked" else b"")

    def put(self, web, path):
        if not path.parent.is_dir():
            return self.answer(409)
        size = int(self.headers["Content-Length"])
        with path.open("wb") as file:
            while chunk := self.rfile.read(min(1 << 16, size - file.tell())):
                file.write(chunk)
        return self.answer(201)

    def mkcol(self, web, path):
        existed = path.exists()
        path.mkdir(exist_ok=True)
        self.answer(405 if existed else 201)

    def log_message(self, *arguments):
        pass


@contextmanager
def http_server(root, *, tls=False, host=None):
    """GET with ranges, PUT and MKCOL over `root`. With `tls`, its certificates are written beside that folder.

    `host` is an identity to serve with, in the place of one from a new authority.
    """
    root.mkdir(exist_ok=True)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _WebHandler) as server:
        web = server.web = Web(root, f"http://127.0.0.1:{server.server_port}")
        if tls:
            if not host:
                host = certify("localhost", authority := certify("authority"))
                web.authority = authority.write(root.with_name(f"{root.name}-authority.pem"))
            web.base = f"https://localhost:{server.server_port}"
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(host.write(root.with_name(f"{root.name}-host.pem")))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        with _serving(server):
            yield web


@contextmanager
def proxy_server(upstream):
    """A web proxy that leads only to the server `upstream`, whatever it is asked for. It keeps each request's head."""
    heads = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client, first = self.request, self.request.recv(1 << 16)
            heads.append(first.partition(b"\r\n\r\n")[0].decode())
            address = "127.0.0.1", urlsplit(upstream.base).port
            with suppress(ConnectionError), socket.create_connection(address) as far:
                if first.startswith(b"CONNECT"):
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    far.sendall(first)
                while data := (ready := select.select([client, far], [], [])[0][0]).recv(1 << 16):
                    (far if ready is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server, _serving(server):
        yield f"127.0.0.1:{server.server_address[1]}", heads


@contextmanager
def _serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()


@contextmanager
def ftp_server(root, *, permissions="elradfmw"):
    """Its URLs carry the login. Anonymous users may read."""
    root.mkdir(exist_ok=True)
    served = Served(root)

    class Data(DTPHandler):
        def use_sendfile(self):
            return False

        def send(self, data):
            if not served.cuts:
                return super().send(data)
            if self.tot_bytes_sent < served.cuts[0]:
                return super().send(data[: served.cuts[0] - self.tot_bytes_sent])
            served.cuts.pop(0)
            served.on_cut()
            self.cmd_channel.close()
            return 0

    class Control(FTPHandler):
        authorizer = DummyAuthorizer()
        dtp_handler = Data
        auth_failed_timeout = 0.01

        def ftp_RETR(self, file):
            served.offsets.append(self._restart_position)
            return super().ftp_RETR(file)

    Control.authorizer.add_user("alice", "s3@cret", str(root), perm=permissions)
    Control.authorizer.add_anonymous(str(root))
    server = FTPServer(("127.0.0.1", 0), Control, ioloop=IOLoop())
    served.base = f"ftp://alice:s3%40cret@127.0.0.1:{server.address[1]}"
    stopping = threading.Event()

    def serve():
        while not stopping.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield served
    finally:
        stopping.set()
        thread.join()


@dataclass
class Ssh:
    root: Path
    """The login folder."""
    base: str
    options: list[str]
    """What ssh and sftp need to log in, with none of the user's own settings."""

    def url(self, name):
        return f"{self.base}{quote(str(self.root / name))}"


@contextmanager
def sftp_server(root, settings=""):
    """An sshd that admits the current user. Its keys and its log are written beside `root`."""
    sshd = _program("sshd", "openssh-server")
    require(shutil.which("sftp"), "openssh-client")
    require(not pwd.getpwuid(os.getuid()).pw_shell.endswith(("nologin", "false")), "an account that may log in")
    root.mkdir(exist_ok=True)
    folder = root.with_name(f"{root.name}-sshd")
    folder.mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nAuthenticationMethods publickey\n"
        f"Subsystem sftp internal-sftp -d {root}\n{settings}\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # As root, sshd insists on this empty folder.
    options = ["-F/dev/null", f"-oIdentityFile={folder}/user", f"-oUserKnownHostsFile={folder}/known"]
    with _daemon([sshd, "-D", "-e", "-f", folder / "config"], port, folder / "log"):
        yield Ssh(root, f"sftp://{getpass.getuser()}@127.0.0.1:{port}", [*options, "-oIdentityAgent=none"])


@dataclass
class MyProxy:
    address: str
    owner: Identity
    """Whose proxies it renews, under the name `alice` and under their DN."""
    environment: dict[str, str]
    """What a client needs to trust it."""


@contextmanager
def myproxy_server(folder):
    program = _program("myproxy-server", "myproxy-server")
    require(shutil.which("myproxy-logon") and shutil.which("openssl"), "myproxy and openssl")
    trusted, store = folder / "trusted", folder / "store"
    trusted.mkdir(parents=True)
    store.mkdir(0o700)
    authority = certify("authority", age=3600)
    pem = authority.chain[0].public_bytes(PEM)
    name = subprocess.check_output(["openssl", "x509", "-noout", "-hash"], input=pem).decode().strip()
    (trusted / f"{name}.0").write_bytes(pem)
    (trusted / f"{name}.signing_policy").write_text(
        "access_id_CA X509 '/O=Test/CN=authority'\npos_rights globus CA:sign\ncond_subjects globus '\"/O=Test/*\"'\n"
    )
    (folder / "config").write_text('accepted_credentials "*"\nauthorized_renewers "*"\nallow_self_authorization true\n')
    host = str(certify("localhost", authority, age=3600).write(folder / "host.pem"))
    owner, port = certify("alice", authority, age=3600), free_port()
    environment = {"X509_CERT_DIR": str(trusted), "MYPROXY_SERVER_DN": "/O=Test/CN=localhost"}
    served = MyProxy(f"127.0.0.1:{port}", owner, environment)
    command = [program, "-l", "127.0.0.1", "-p", str(port), "-c", folder / "config", "-s", store]
    # It either detaches itself or serves one client, so it is found again by its pid file.
    pid_file = folder / "pid"
    identity = {"X509_USER_CERT": host, "X509_USER_KEY": host}
    subprocess.run([*command, "-P", pid_file], env=os.environ | environment | identity, check=True, timeout=30)
    server = psutil.Process(int(until(lambda: pid_file.exists() and pid_file.read_text())))
    try:
        own = owner.write(folder / "alice.pem")
        for account in (["-l", "alice"], ["-d"]):
            deposit = ["myproxy-init", "-s", served.address, "-C", own, "-y", own, "-c", "12", "-R", "alice", *account]
            subprocess.run(deposit, env=os.environ | environment, stdin=subprocess.DEVNULL, check=True, timeout=30)
        yield served
    finally:
        _end(server)


def _program(name, package):
    return require(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"), package)


@contextmanager
def _daemon(command, port, log):
    def listening():
        assert process.poll() is None, log.read_text()
        return listens(port)

    with log.open("w") as file, subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=file) as process:
        try:
            until(listening)
            yield
        finally:
            if process.poll() is None:
                _end(psutil.Process(process.pid))


def _end(server):
    for process in [*server.children(recursive=True), server]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
