"""The command that runs flows on a schedule."""

COMMANDS: list = []
