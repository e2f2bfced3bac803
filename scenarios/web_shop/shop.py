"""The stationery shop: a web site on loopback, whose whole state is the scenario's database."""

import re
import sqlite3
from contextlib import closing
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

Page = tuple[int, str, str]
"""Its status, its title and its body."""

HOME = '<a href="/">Home</a>'
CART = '<a href="/cart">Cart</a>'


def front(database: sqlite3.Connection) -> Page:
    products = database.execute("SELECT id, name, price FROM products ORDER BY id")
    items = "".join(
        f'<li><a href="/products/{id}">{escape(name)}</a> ${price:.2f}</li>' for id, name, price in products
    )
    return 200, "Stationery shop", f"{CART}<h1>Stationery shop</h1><ul>{items}</ul>"


def product(database: sqlite3.Connection, number: int, complaint: str = "") -> Page:
    query = "SELECT name, price, in_stock FROM products WHERE id = ?"
    for name, price, in_stock in database.execute(query, [number]):
        alert = f'<p role="alert">{complaint}</p>' if complaint else ""
        body = f"""
            {HOME}{CART}<h1>{escape(name)}</h1>{alert}
            <p>${price:.2f}</p><p>{f"{in_stock} in stock" if in_stock else "Out of stock"}</p>
            <form method="post" action="/products/{number}">
              <input name="quantity" aria-label="Quantity" value="1">
              <button {"" if in_stock else "disabled"}>Add to cart</button>
            </form>"""
        return 200, name, body
    return missing()


def cart(database: sqlite3.Connection) -> Page:
    lines = database.execute("SELECT id, name, quantity FROM cart JOIN products ON id = product_id ORDER BY id")
    items = "".join(
        f'<li>{quantity} x {escape(name)} <form method="post" action="/cart/{id}"><button>Remove</button></form></li>'
        for id, name, quantity in lines
    )
    return 200, "Cart", f"{HOME}<h1>Your cart</h1>{f'<ul>{items}</ul>' if items else '<p>Your cart is empty.</p>'}"


def missing() -> Page:
    return 404, "Not found", f"{HOME}<h1>There is no such page</h1>"


def add(database: sqlite3.Connection, number: int, quantity: str) -> Page:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", quantity.strip()):
        return at(f"/products/{number}", product(database, number, "Enter a whole number of at least 1."))
    query = "SELECT in_stock - coalesce(quantity, 0) FROM products LEFT JOIN cart ON id = product_id WHERE id = ?"
    (left,) = database.execute(query, [number]).fetchone() or [0]
    if int(quantity) > left:
        return at(f"/products/{number}", product(database, number, f"You can add at most {left} more."))
    database.execute(
        "INSERT INTO cart VALUES (?, ?) ON CONFLICT DO UPDATE SET quantity = quantity + excluded.quantity",
        [number, int(quantity)],
    )
    return at("/cart", cart(database))


def at(path: str, page: Page) -> Page:
    """What a redirect after a form does, which Playwright's routing would not follow."""
    status, title, body = page
    return status, title, f'{body}<script>history.replaceState(null, "", "{path}")</script>'


def answer(database: sqlite3.Connection, method: str, path: str, form: dict[str, list[str]]) -> Page:
    parts = [int(part) if re.fullmatch("[0-9]{1,9}", part) else part for part in path.split("/") if part]
    match method, *parts:
        case ["GET"]:
            return front(database)
        case ["GET", "help"]:
            return 200, "Help", f'{HOME}<h1>How can we help?</h1><input type="search" aria-label="Search help">'
        case ["GET", "cart"]:
            return cart(database)
        case ["GET", "products", int(number)]:
            return product(database, number)
        case ["POST", "products", int(number)]:
            return add(database, number, form.get("quantity", [""])[0])
        case ["POST", "cart", int(number)]:
            database.execute("DELETE FROM cart WHERE product_id = ?", [number])
            return at("/cart", cart(database))
    return missing()


def serve(path: str) -> str:
    """Serve the database at that path until the process ends, and return the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
            with closing(sqlite3.connect(path, isolation_level=None)) as database:
                status, title, body = answer(database, self.command, urlsplit(self.path).path, form)
            self.send_response(status)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"<!doctype html><title>{escape(title)}</title>{body}".encode())

        do_POST = do_GET

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
