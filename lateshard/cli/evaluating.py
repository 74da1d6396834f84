"""The command that measures quality and speed."""

COMMANDS: list = []
