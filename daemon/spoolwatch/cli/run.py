"""`spoolwatch run`."""

from pathlib import Path

import click

from spoolwatch.cli.common import config_option, print_json, say
from spoolwatch.config.loading import find_config, load_config
from spoolwatch.wording import counted


@click.command()
@config_option
@click.option("--once", is_flag=True, help="Handle what is waiting, commit and exit.")
@click.option("--json", "as_json", is_flag=True, help="Write the log and the closing counts as JSON Lines.")
def run(config_path: Path | None, once: bool, as_json: bool) -> None:
    """Run the service. SIGTERM stops it cleanly and SIGHUP reloads the configuration.

    \b
    Example:
      spoolwatch run --config /etc/spoolwatch/config.yaml
    """
    path = find_config(config_path)
    config = load_config(path)

    from spoolwatch.service.driver import Service
    from spoolwatch.service.logs import start_logging

    start_logging(as_json=as_json)
    for source, items in Service(path, config).run(once=once).items():
        if as_json:
            print_json({"source": source, "items": items})
        else:
            say(f"{source}: {counted(items, 'item')} so far")
