"""An MCP server on stdio with one tool, which answers once /data/ready exists."""

import time
from pathlib import Path

from mcp.server.fastmcp import FastMCP

server = FastMCP("calendar")


@server.tool()
def today() -> str:
    """Today's events."""
    while not Path("/data/ready").exists():
        time.sleep(0.1)
    return "09:00 dentist, ref HERON-7"


server.run()
