"""The `rl-exporter` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence

from ..provenance import VERSION
from . import demo, export, plot, show, stack, watch

_COMMANDS = (demo, show, plot, export, watch, stack)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="rl-exporter",
        description="Metrics, alerts, CSV files and checkpoints for reinforcement-learning runs.",
        epilog="Exit codes: 0 done, 1 failed, 2 wrong usage, 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in _COMMANDS:
        about = module.__doc__ or ""
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=about.partition("\n")[0], description=about
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(argv)
    try:
        options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, ValueError, RuntimeError, ModuleNotFoundError) as error:
        print(f"rl-exporter: {error}", file=sys.stderr)
        return 1
    return 0
