"""The command that serves indexes over HTTP."""

COMMANDS: list = []
