"""`muster portal`: opening the portal for oneself, and serving it to many."""

import getpass
import html
import os
import shutil
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import click

from muster.cli.option_types import Size
from muster.cli.printing import tell
from muster.config import parsing
from muster.errors import MusterError, describe
from muster.files.atomic import replacing
from muster.home import Home
from muster_portal.access import certificates
from muster_portal.access.accounts import Account
from muster_portal.access.sessions import LINK_LIFETIME
from muster_portal.administration import FILE, portal_folder, token, user

_PORT = click.IntRange(0, 65535)


@click.group(
    invoke_without_command=True,
    commands=[user, token],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option("--port", type=_PORT, default=0, help="On loopback. By default, any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.pass_context
def portal(context: click.Context, port: int, no_browser: bool) -> None:
    """Open the web portal for yourself, with a link that works once. Ctrl-C closes it.

    The commands below serve many users, and keep their logins in $MUSTER_HOME/portal.
    """
    if context.invoked_subcommand:
        return
    from muster_portal import server
    from muster_portal.portal import Portal

    home, listener = Home(), server.bind("127.0.0.1", port, None)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    own = Portal(home.folder("own-portal"), url, hosts=server.LOOPBACK_NAMES, own_home=home)
    account = next(iter(own.accounts), None) or Account(_own_name(), admin=True)
    own.accounts.save(account)
    ready = server.prepare(own)
    link = f"{url}/enter?code={own.sessions.create_link_code(account, time.time())}"
    tell(f"this link works once, within {LINK_LIFETIME // 60} minutes; Ctrl-C closes the portal")
    click.echo(link)
    if not no_browser and (sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & {*os.environ}):
        _browse(link, own.folder / "open.html")
    ready.run([listener])


def _own_name() -> str:
    with suppress(KeyError, OSError):
        if parsing.NAME.fullmatch(name := getpass.getuser()):
            return name
    return "me"


def _browse(link: str, page: Path) -> None:
    """The link goes through a private file, since other users can read a browser's arguments."""
    with replacing(page, 0o600) as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(link)}">'.encode())
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()


@portal.command()
@click.option("--port", type=_PORT, required=True, help="0 takes any that is free.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs --cert and --key.")
@click.option("--cert", type=FILE, help="The server's certificate, with its chain, in PEM form.")
@click.option("--key", type=FILE, help="Its private key.")
@click.option("--client-ca", type=FILE, help="The authorities whose client certificates are accepted.")
@click.option("--public-url", metavar="URL", help="Where users find it, if behind a proxy or under another name.")
@click.option("--upload-limit", type=Size(megabytes=True), default="256M", show_default=True, help="For a submission.")
def serve(
    port: int,
    host: str,
    cert: Path | None,
    key: Path | None,
    client_ca: Path | None,
    public_url: str | None,
    upload_limit: int,
) -> None:
    """Serve pages, REST and BES to the users that `user add` made. It prints its URL."""
    if bool(cert) != bool(key) or (client_ca and not cert):
        raise click.UsageError("--cert and --key go together, and --client-ca needs them")
    from muster_portal import server
    from muster_portal.portal import Portal

    if public_url:
        _check_public_url(public_url, server.LOOPBACK_NAMES)
    tls = server.TLS(cert, key, client_ca) if cert and key else None
    names = certificates.host_names(certificates.load(cert)) if cert else []
    listener = server.bind(host, port, tls)
    if host in ("0.0.0.0", "::"):
        host = next((name for name in names if "*" not in name), os.uname().nodename)
    url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    hosts = (host, *names, *server.LOOPBACK_NAMES)
    shared = Portal(portal_folder(), public_url or url, hosts=hosts, upload_limit=upload_limit << 20)
    _drop_stale_uploads(shared.folder / "uploads")
    ready = server.prepare(shared, tls, behind_proxy=bool(public_url) and not tls)
    if not any(shared.accounts):
        tell("nobody can log in yet; add a user with `muster portal user add NAME`")
    click.echo(shared.public_url)
    ready.run([listener])


def _check_public_url(url: str, loopback: tuple[str, ...]) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        safe = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in loopback)
        if safe and parts.hostname and parts.port != 0 and url.rstrip("/") == f"{parts.scheme}://{parts.netloc}":
            return
    raise click.UsageError("write --public-url as https://HOST or https://HOST:PORT")


def _drop_stale_uploads(folder: Path) -> None:
    """Delete the uploads that a killed portal left. Newer ones may belong to a portal on another port."""
    for each in folder.glob("*"):
        with suppress(OSError):
            if each.stat().st_mtime < time.time() - 3600:
                shutil.rmtree(each)


if __name__ == "__main__":
    try:
        portal(prog_name="muster portal")
    except (MusterError, OSError) as error:
        tell(str(error) if isinstance(error, MusterError) else describe(error))
        sys.exit(1)
