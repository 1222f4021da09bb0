"""The `sluice` command. A subcommand is imported only when it runs, so that `cp` starts quickly."""

import pkgutil
from typing import Any

import click

from sluice import Kind, TransferError
from sluice_cli.status import Status, complain
from sluice_plugin.main import open_standard_streams

COMMANDS = {
    "bundle": "sluice_cli.bundle.command:bundle",
    "cache": "sluice_cli.cache:cache",
    "config": "sluice_cli.config:config",
    "cp": "sluice_cli.cp.command:cp",
    "dag": "sluice_cli.dag.command:dag",
    "doctor": "sluice_cli.doctor.command:doctor",
}


class Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        open_standard_streams()
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return pkgutil.resolve_name(COMMANDS[name]) if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TransferError as error:
            complain(str(error))
            ctx.exit(Status.USAGE if error.kind is Kind.INVALID else Status.FAILED)
        except KeyboardInterrupt:
            complain("interrupted")
            ctx.exit(Status.INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="condor-sluice", prog_name="sluice")
def main() -> None:
    """Concurrent, chunked and verified file transfer, for HTCondor jobs and for people."""
