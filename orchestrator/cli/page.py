"""`page`"""

from orchestrator.cli import options
from orchestrator.cli.output import say, say_json
from orchestrator.health.page.address import open_page
from orchestrator.profiles.store import Store


def page(as_json: options.AsJson = False) -> None:
    """The address holds the page's token: whoever has it can read what subagents answered."""
    address = open_page(Store())
    if as_json:
        say_json({"url": address.url, "port": address.port})
    else:
        say(address.url)
