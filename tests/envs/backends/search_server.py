"""An MCP search server on the official SDK, with names and reply shapes of its own."""

from mcp.server import MCPServer

server = MCPServer("search")


@server.tool()
def find(q: str, count: int) -> list[dict[str, str]]:
    hit = {"link": f"https://a.example/{count}", "title": q, "description": "Lit in 1902."}
    return [] if q == "nothing" else [hit, hit | {"link": "https://b.example"}]


@server.tool()
def find_text(q: str) -> str:
    return f"Title: {q}\nAbout: Lit in 1902.\nURL: https://a.example/8\n"


@server.tool()
def fetch(address: str) -> str:
    return f"Read {address}: 44 m tall."


server.run()
