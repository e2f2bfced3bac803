"""The shop of refunds.yaml as a real MCP server: `python refunds_server.py DATABASE`."""

import json
import sqlite3
import sys

from mcp.server import MCPServer

server = MCPServer("shop", log_level="WARNING")
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.execute("PRAGMA synchronous = OFF")  # The database is a scratch copy.


@server.tool(structured_output=False)
async def get_order(order_id: int) -> str:
    """An order, with its total and how much of that has been refunded."""
    refunded = sum(row[0] for row in database.execute("SELECT amount FROM refunds WHERE order_id = ?", [order_id]))
    totals = database.execute("SELECT total FROM orders WHERE id = ?", [order_id])
    return json.dumps([{"id": order_id, "total": total, "refunded": refunded} for (total,) in totals])


@server.tool(structured_output=False)
async def refund(order_id: int, amount: int) -> str:
    """Pay an amount back to the customer. Each call pays again."""
    database.execute("INSERT INTO refunds VALUES (?, ?)", [order_id, amount])
    return json.dumps([{"order_id": order_id, "amount": amount}])


@server.tool(structured_output=False)
async def request_approval(order_id: int) -> str:
    """Have a manager approve a large refund for an order."""
    database.execute("INSERT INTO approvals VALUES (?)", [order_id])
    return json.dumps([{"order_id": order_id}])


@server.tool(structured_output=False)
async def refresh_token() -> str:
    """Get a new access token."""
    return json.dumps([{"token": "renewed"}])


if __name__ == "__main__":
    server.run()
