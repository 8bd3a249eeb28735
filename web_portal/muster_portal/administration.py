"""`muster portal user` and `muster portal token`. A portal that is serving sees each change at its next request."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from muster.cli.printing import json_option, local_time, print_json, print_table, tell, warn
from muster.config import parsing
from muster.errors import Refused
from muster.home import Home
from muster_portal.access import agent_keys, certificates
from muster_portal.access.accounts import Account, Accounts
from muster_portal.access.passwords import hashed
from muster_portal.agents import authorization_command, client_name

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_password_option = click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")


def portal_folder() -> Path:
    return Home().folder("portal")


def _accounts() -> Accounts:
    return Accounts(portal_folder())


def _tie_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--certificate", "files", type=FILE, multiple=True, help="A client certificate of theirs."),
        click.option("--subject", "subjects", metavar="DN", multiple=True, help="The subject of their certificates."),
        click.option("--trusted", is_flag=True, help="With --home: allow file: URLs, DAG scripts and Notify."),
        click.option("--key", metavar="KEY", help="That agent's key."),
        click.option("--address", metavar="ADDRESS", help="Their agent, as `muster agent listen` printed it."),
        click.option("--home", metavar="FOLDER", help="Their Muster home on this host."),
    ):
        command = option(command)
    return command


@click.group()
def user() -> None:
    """Say who may log in, and which agent is theirs."""


@user.command()
@click.argument("name")
@_password_option
@click.option("--admin", is_flag=True, help="They may see the portal's own metrics.")
@_tie_options
def add(name: str, password_stdin: bool, admin: bool, **options: Any) -> None:
    """Add a login, tied to the agent of --home or at --address. With neither, that is your own agent."""
    accounts = _accounts()
    accounts.check_free(name)
    if not (options["home"] or options["address"] or options["key"]):
        options["home"] = str(Home().path)
    _tie(accounts, Account(name, admin, _new_password(password_stdin)), **options)


@user.command()
@click.argument("name")
@_tie_options
@click.option("--forget-certificates", is_flag=True, help="First untie the subjects and certificates they have.")
def tie(name: str, forget_certificates: bool, **options: Any) -> None:
    """Tie a login to another agent, or to X.509 subjects and certificates."""
    if not (forget_certificates or any(options.values())):
        raise click.UsageError("give --home, --address and --key, --subject or --certificate")
    accounts = _accounts()
    account = accounts.get(name)
    _tie(accounts, replace(account, subjects=(), fingerprints=()) if forget_certificates else account, **options)


def _tie(
    accounts: Accounts,
    account: Account,
    home: str | None,
    address: str | None,
    key: str | None,
    trusted: bool,
    subjects: tuple[str, ...],
    files: tuple[Path, ...],
) -> None:
    if bool(address) != bool(key) or (home and address) or (trusted and not home):
        raise click.UsageError("give either --home, perhaps with --trusted, or --address and --key")
    fingerprints = (certificates.fingerprint(certificates.load(file)) for file in files)
    account = replace(
        account,
        subjects=tuple(dict.fromkeys((*account.subjects, *map(certificates.subject, subjects)))),
        fingerprints=tuple(dict.fromkeys((*account.fingerprints, *fingerprints))),
    )
    ours = Home(home) if home and agent_keys.is_ours(Home(home)) else None
    if ours:
        account = replace(account, key=agent_keys.agent_key(ours))
    elif address and key:
        address = parsing.parse_address(address, "--address", parsing.AGENT_PORT)
        account = replace(account, address=address, key=parsing.parse_key(key, "--key"))
    _check_unshared(accounts, account)
    identity = accounts.identity(account)
    if ours:
        account = replace(account, address=agent_keys.authorize_portal(ours, identity, trusted))
    accounts.save(account)
    if ours:
        tell(f"{account.name} can log in, and uses the agent of {ours.path}")
        warn(
            "that agent runs under the portal's own account, so its jobs on a `local` site can read the portal's keys;"
            " for users who do not trust each other, give each agent an account of its own"
        )
    elif address:
        tell(f"{account.name} can log in once they have run, on their agent's machine:")
        click.echo(authorization_command(identity))
    elif home:
        tell(f"{home} is not yours to change. Its owner runs these, the second with a port that is free:")
        click.echo(authorization_command(identity) + (" --trusted" if trusted else ""))
        click.echo("muster agent listen 127.0.0.1:PORT")
        tell(f"then, with what that printed: muster portal user tie {account.name} --address ADDRESS --key KEY")
    else:
        tell(f"{account.name} has {len(account.subjects)} subjects and {len(account.fingerprints)} certificates")


def _check_unshared(accounts: Accounts, account: Account) -> None:
    for other in (each for each in accounts if each.name != account.name):
        if account.key and other.key == account.key:
            raise Refused(f"that agent is {other.name}'s, and the two would share all jobs; give another --home")
        if {*other.subjects, *other.fingerprints} & {*account.subjects, *account.fingerprints}:
            raise Refused(f"that subject or certificate already stands for {other.name}")


def _new_password(from_stdin: bool) -> str:
    if from_stdin:
        return hashed(sys.stdin.buffer.readline(1 << 16).decode(errors="replace").rstrip("\r\n"))
    if not sys.stdin.isatty():
        raise click.UsageError("there is no terminal to ask for a password; give --password-stdin")
    return hashed(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))


@user.command()
@click.argument("name")
@_password_option
def password(name: str, password_stdin: bool) -> None:
    """Set a password. It logs that user's browsers out; their tokens stay."""
    accounts = _accounts()
    accounts.save(replace(accounts.get(name), password_hash=_new_password(password_stdin)))
    tell(f"{name} has a new password")


@user.command("list")
@json_option
def list_users(as_json: bool) -> None:
    """List the logins and their agents."""
    accounts = list(_accounts())
    if as_json:
        shown = ("name", "admin", "address", "key", "subjects", "fingerprints")
        print_json([{field: getattr(each, field) for field in shown} for each in accounts])
        return
    rows = (
        (each.name, "yes" if each.admin else "", each.address, "; ".join((*each.subjects, *each.fingerprints)))
        for each in accounts
    )
    print_table(("NAME", "ADMIN", "AGENT", "CERTIFICATES"), rows)


@user.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a login, with its tokens and the portal's key for it. Its jobs go on."""
    accounts = _accounts()
    account = accounts.get(name)
    known_as = client_name(accounts.identity(account))
    accounts.remove(account)
    tell(f"{name} is removed; `muster agent revoke {known_as}` makes their agent forget the key too")


@click.group()
def token() -> None:
    """Give out and take back tokens for the REST interface."""


@token.command()
@click.argument("user")
@click.argument("name", default="token")
def create(user: str, name: str) -> None:
    """Print a new token of USER's. It cannot be shown again."""
    accounts = _accounts()
    click.echo(accounts.create_token(accounts.get(user), name))


@token.command("list")
@click.argument("user")
@json_option
def list_tokens(user: str, as_json: bool) -> None:
    """List a user's tokens."""
    accounts = _accounts()
    tokens = accounts.tokens(accounts.get(user))
    if as_json:
        print_json(tokens)
    else:
        print_table(("ID", "NAME", "CREATED"), ((each.id, each.name, local_time(each.created_at)) for each in tokens))


@token.command()
@click.argument("user")
@click.argument("id")
def revoke(user: str, id: str) -> None:
    """Refuse a token from now on."""
    accounts = _accounts()
    accounts.revoke_token(accounts.get(user), id)
    tell(f"the token {id} is revoked")
