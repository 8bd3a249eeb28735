"""Handing one report to one target: a command, a webhook or a mailbox. All of this blocks."""

import getpass
import os
import shutil
import signal
import smtplib
import ssl
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from jdl import notify_targets, urls
from jdl.notify_targets import Channel
from muster.config.settings import NotifyConfig
from muster.messages.agent import JobStatus
from muster.messages.watch import HoldQuestion
from muster.proxies import proxy_for
from muster.states import count_text

_LONGEST_VARIABLE = 4096


class Undelivered(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Report:
    id: str
    """The same for every delivery of one change."""
    time: str
    status: JobStatus
    home: Path

    @property
    def question(self) -> HoldQuestion | None:
        status = self.status
        return HoldQuestion.of(status.id, status.state, status.reason_code, status.retry_at)

    @property
    def headline(self) -> str:
        status, question = self.status, self.question
        text = f"job {status.id} ({status.name}): {status.state}" + (f", {question.text}" if question else "")
        return " ".join("".join(each if each.isprintable() else " " for each in text).split())

    def json(self) -> bytes:
        more = {"notification_id": self.id, "time": self.time, "question": self.question, "text": self.headline}
        return msgspec.json.encode(msgspec.to_builtins(self.status) | more) + b"\n"


def send(target: str, report: Report, settings: NotifyConfig) -> None:
    """Raises `Undelivered`."""
    if fault := notify_targets.fault(target):  # A sweep's parameters may have made it so.
        raise Undelivered(fault)
    try:
        match notify_targets.channel(target):
            case Channel.COMMAND:
                _command(target, report, settings)
            case Channel.WEBHOOK:
                _post(target, report, settings)
            case Channel.MAIL:
                _mail(notify_targets.address(target), report, settings)
    except (OSError, ValueError) as error:
        raise Undelivered(str(getattr(error, "reason", None) or error) or type(error).__name__) from None


def _command(text: str, report: Report, settings: NotifyConfig) -> None:
    status = report.status
    values = {
        "HOME": report.home,
        "NOTIFICATION_ID": report.id,
        "JOB_ID": status.id,
        "JOB_URI": status.uri,
        "JOB_NAME": status.name,
        "STATE": status.state,
        "REASON": status.reason,
        "REASON_CODE": status.reason_code,
        "EXIT_CODE": status.exit_code,
        "QUESTION": report.question,
    }
    variables = {
        f"MUSTER_{name}": "" if value is None else str(value).replace("\0", "")[:_LONGEST_VARIABLE]
        for name, value in values.items()
    }
    _run(["/bin/sh", "-c", text], report.json(), settings.timeout, variables, report.home)


def _run(argv: Sequence[str], data: bytes, limit: float, variables: Mapping[str, str], folder: Path) -> None:
    # Files, not pipes: a command need not read its input, and may leave a child behind that holds its output.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
        stdin.write(data)
        stdin.seek(0)
        environment = {**os.environ, "PWD": str(folder), **variables}
        process = subprocess.Popen(
            argv, stdin=stdin, stdout=output, stderr=output, cwd=folder, env=environment, start_new_session=True
        )
        try:
            code = process.wait(limit)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise Undelivered(f"it was ended after {limit:g} s") from None
        if code:
            output.seek(max(output.seek(0, os.SEEK_END) - 300, 0))
            last = output.read(300).decode(errors="replace").strip().rpartition("\n")[2]
            raise Undelivered(f"it ended with code {code}" + (f": {urls.without_paths(last)}" if last else ""))


def _post(url: str, report: Report, settings: NotifyConfig) -> None:
    import httpx

    headers = {"Content-Type": "application/json", "Idempotency-Key": report.id, "User-Agent": "muster"}
    # The machine's own certificate authorities count, not the list that comes with httpx.
    verify = urlsplit(url).scheme == "https" and ssl.create_default_context()
    options: dict[str, Any] = {"verify": verify, "timeout": settings.timeout, "trust_env": False}
    try:
        # No redirect is followed, and the reply's body is never read.
        with httpx.stream(
            "POST", url, content=report.json(), headers=headers, proxy=proxy_for(url), **options
        ) as reply:
            if not reply.is_success:
                raise Undelivered(f"it answered {reply.status_code} {reply.reason_phrase[:100]}")
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise Undelivered(str(error) or type(error).__name__) from None


def _mail(address: str, report: Report, settings: NotifyConfig) -> None:
    sender = settings.sender or f"{getpass.getuser()}@{os.uname().nodename}"
    message = _compose(sender, address, report)
    search = os.pathsep.join((os.environ.get("PATH", os.defpath), "/usr/sbin", "/usr/lib"))
    if not settings.smtp and (sendmail := settings.sendmail or shutil.which("sendmail", path=search)):
        _run([os.path.expanduser(sendmail), "-i", address], bytes(message), settings.timeout, {}, report.home)
        return
    try:
        with closing(_connect(settings)) as server:
            if settings.security == "starttls":
                server.starttls(context=ssl.create_default_context())
            if settings.user:
                server.login(
                    settings.user, (report.home / Path(settings.password_file).expanduser()).read_text().strip()
                )
            server.send_message(message, to_addrs=[address])
            with suppress(OSError):  # It has the mail.
                server.quit()
    except OSError as error:
        raise Undelivered(f"at {settings.smtp or 'localhost'}, {error}; see [notify] in muster.toml") from None


def _connect(settings: NotifyConfig) -> smtplib.SMTP:
    parts, name = urlsplit(f"//{settings.smtp}"), os.uname().nodename
    host = parts.hostname or "localhost"
    if settings.security == "tls":
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(host, parts.port or 465, name, timeout=settings.timeout, context=context)
    return smtplib.SMTP(host, parts.port or (587 if settings.security == "starttls" else 25), name, settings.timeout)


def _compose(sender: str, address: str, report: Report) -> EmailMessage:
    status, message = report.status, EmailMessage()
    message["From"], message["To"], message["Date"] = sender, address, formatdate(localtime=True)
    message["Subject"] = f"[muster] {report.headline}"
    message["Message-ID"], message["Auto-Submitted"] = f"<{report.id}@{os.uname().nodename}>", "auto-generated"
    facts = {
        "Reason": status.reason,
        "Exit code": status.exit_code,
        "Members": count_text(status.counts or {}),
        "Sites": ", ".join(status.sites),
        "Submitted": status.submitted_at,
        "Started": status.started_at,
        "Ended": status.ended_at,
    }
    lines = [report.headline, "", *(f"{name}: {value}" for name, value in facts.items() if value not in (None, ""))]
    if question := report.question:
        lines += ["", f"To end it:       {question.cancel}", f"To let it go on: {question.release}"]
    else:
        lines += ["", f"Its files:   muster output {status.id}", f"Its history: muster events {status.id}"]
    message.set_content("\n".join(lines), cte="quoted-printable")
    return message
