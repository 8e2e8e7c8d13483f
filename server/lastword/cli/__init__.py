"""The `lastword` command. A subcommand is imported only when it is named, so that all start quickly."""

import importlib
import os

import click

_MODULES = {
    "bench": "bench",
    "chat": "chat",
    "embed": "embed",
    "generate": "talk",
    "ls": "stored",
    "models": "models",
    "pull": "pull",
    "rm": "stored",
    "run": "run",
    "serve": "serve",
}


_ELSEWHERE = {
    "list": "ls",
    "ps": "models",
    "remove": "rm",
    "delete": "rm",
    "download": "pull",
    "start": "serve",
    "help": "--help",
}
"""What people who come from other tools type."""
_EPILOG = "To begin: lastword run HuggingFaceTB/SmolLM2-360M-Instruct"


class _Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if ours := _ELSEWHERE.get(cmd_name):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {ours!r}?")
        if cmd_name != "serve":  # gRPC would log what we explain
            os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
        # For a name that is unknown, click suggests the nearest of those that it has been given.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            self.add_command(getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name))
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_Subcommands,
    epilog=_EPILOG,
    context_settings={"show_default": True, "help_option_names": ["--help", "-h"]},
)
@click.version_option(package_name="lastword")
def main() -> None:
    """A gRPC server for language models whose every stream ends exactly once."""
