"""`muster completion`: the script that teaches a shell Muster's commands, options and job ids."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script for Tab completion in your shell.

    \b
      bash, zsh:  eval "$(muster completion bash)"
      fish:       muster completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(click.get_current_context().find_root().command, {}, "muster", "_MUSTER_COMPLETE").source())
