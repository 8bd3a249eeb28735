"""`muster broker` and its subcommands."""
