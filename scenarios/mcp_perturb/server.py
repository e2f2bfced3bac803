"""The issue tracker as a real MCP server: `python server.py DATABASE`.

It knows nothing of simrl or of the twin. It keeps no state outside the database, so one process can serve
episode after episode.
"""

import json
import sqlite3
import sys
from collections.abc import Iterable

from mcp.server import MCPServer

server = MCPServer("tracker", log_level="WARNING")
database = sqlite3.connect(sys.argv[1])
database.row_factory = sqlite3.Row
database.execute("PRAGMA synchronous = OFF")  # The database is a scratch copy.


def issues() -> list[sqlite3.Row]:
    return sorted(database.execute("SELECT * FROM issues"), key=lambda issue: issue["id"])


def reply(numbers: Iterable[int]) -> str:
    return json.dumps([{"id": number} for number in numbers])


@server.tool(structured_output=False)
async def list_issues(label: str) -> str:
    """List the open issues that carry a label, lowest id first."""
    return reply(issue["id"] for issue in issues() if (issue["label"], issue["state"]) == (label, "open"))


@server.tool(structured_output=False)
async def close_issues(ids: list[int]) -> str:
    """Close issues. Answers with the ones that were closed."""
    closing = [issue["id"] for issue in issues() if issue["id"] in ids and issue["state"] == "open"]
    with database:
        database.executemany("UPDATE issues SET state = ? WHERE id = ?", [("closed", number) for number in closing])
    return reply(closing)


@server.tool(structured_output=False)
async def assign_issues(ids: list[int], assignee: str) -> str:
    """Assign issues to a member of the team. Answers with the ones that were assigned."""
    found = [issue["id"] for issue in issues() if issue["id"] in ids]
    with database:
        database.executemany("UPDATE issues SET assignee = ? WHERE id = ?", [(assignee, number) for number in found])
    return reply(found)


if __name__ == "__main__":
    server.run()
