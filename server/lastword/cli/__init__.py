"""The `lastword` command. A subcommand is imported only when it is named, so that all start quickly."""

import importlib

import click

_MODULES = {
    "bench": "bench",
    "chat": "talk",
    "embed": "embed",
    "generate": "talk",
    "models": "models",
    "pull": "pull",
    "serve": "serve",
}


class _Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a name that is unknown, click suggests the nearest of those that it has been given.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            self.add_command(getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name))
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Subcommands, context_settings={"show_default": True})
@click.version_option(package_name="lastword")
def main() -> None:
    """A gRPC server for language models whose every stream ends exactly once."""
