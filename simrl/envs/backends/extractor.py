"""Reading a web page for a policy, which may name any URL at all."""

import asyncio
import socket
import warnings
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import aiohttp

from simrl.core.errors import ToolError

with warnings.catch_warnings(action="ignore"):  # About SOCKS proxies, for a downloader that is not used.
    import trafilatura

MAX_REDIRECTS = 10

_HTML = ("text/html", "application/xhtml+xml")
_NAT64 = IPv6Network("64:ff9b::/96")
# Not public, though Python 3.11 says otherwise: protocol assignments, and the retired site-local range.
_ALSO_PRIVATE = (IPv4Network("192.0.0.0/24"), IPv6Network("fec0::/10"))


def may_connect(host: str, allowed: Sequence[IPv4Network | IPv6Network]) -> bool:
    """Whether a numeric address is public, or allowed. One that wraps an IPv4 address is judged as that."""
    address = ip_address(host)
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    special = address.is_multicast or address.is_reserved or any(address in network for network in _ALSO_PRIVATE)
    return (address.is_global and not special) or any(address in network for network in allowed)


def web_url(url: str) -> str:
    if not url.strip().lower().startswith(("http://", "https://")):
        raise ToolError("Only http:// and https:// URLs can be read.")
    return url.strip()


async def read_page(url: str, allowed: Sequence[IPv4Network | IPv6Network], max_bytes: int, timeout_s: float) -> str:
    """As Markdown. A page that cannot be had is a `ToolError`, since that is part of using the web."""
    try:
        async with asyncio.timeout(timeout_s):
            body, kind, charset = await _download(web_url(url), allowed, max_bytes)
            return await asyncio.to_thread(_as_markdown, body, kind, charset)
    except TimeoutError:
        raise ToolError(f"The page could not be read in {timeout_s:g} s.") from None


async def read_up_to(response: aiohttp.ClientResponse, max_bytes: int) -> bytes | None:
    """None for a longer body. It is counted once decompressed, and whatever its headers claim."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


async def _download(
    url: str, allowed: Sequence[IPv4Network | IPv6Network], max_bytes: int
) -> tuple[bytes, str, str | None]:
    refused = False

    def checked_socket(target: aiohttp.AddrInfoType) -> socket.socket:
        """Every connection starts here, with its resolved address: no redirect or second DNS answer gets past."""
        nonlocal refused
        family, kind, protocol, _, (host, *_) = target
        with suppress(ValueError):  # What is not plainly an address is refused.
            if may_connect(host, allowed):
                return socket.socket(family, kind, protocol)
        refused = True
        raise PermissionError(host)

    # A session for each page, so that no cookie passes between episodes. No proxy, which would hide the address.
    connector = aiohttp.TCPConnector(socket_factory=checked_socket)
    headers, unhurried = {"User-Agent": "simrl"}, aiohttp.ClientTimeout()
    try:
        async with (
            aiohttp.ClientSession(connector=connector, headers=headers, timeout=unhurried, trust_env=False) as session,
            session.get(url, max_redirects=MAX_REDIRECTS) as response,
        ):
            if response.status >= 300:
                raise ToolError(f"{response.status} {response.reason or 'Error'}.")
            kind = response.content_type if "Content-Type" in response.headers else _HTML[0]
            if not (kind.startswith("text/") or kind.endswith(("json", "xml"))):
                raise ToolError(f"The page is {kind}, which cannot be read as text.")
            if (body := await read_up_to(response, max_bytes)) is None:
                raise ToolError(f"The page is over the limit of {max_bytes:,} bytes.")
            return body, kind, response.charset
    except aiohttp.TooManyRedirects:
        raise ToolError("The page redirects too many times.") from None
    except aiohttp.NonHttpUrlClientError:
        raise ToolError("The page redirects to a URL that is not http:// or https://.") from None
    except ValueError:
        raise ToolError("This is not a valid URL.") from None
    except (aiohttp.ClientError, OSError):
        # The library's own words would tell the policy which address a name stands for.
        raise ToolError("Refused: this is a private address." if refused else "The site cannot be reached.") from None


def _as_markdown(body: bytes, kind: str, charset: str | None) -> str:
    try:
        text = body.decode(charset or "utf-8", errors="replace")
    except (LookupError, ValueError):
        raise ToolError("The page is in an unknown encoding.") from None
    if kind in _HTML:
        tree = trafilatura.load_html(text if charset else body)  # A page may declare its encoding itself.
        if tree is not None:
            title = " ".join((tree.findtext(".//title") or "").split())
            text = trafilatura.extract(tree, output_format="markdown", favor_recall=True) or ""
            text = f"# {title}\n\n{text}" if title and text and not text.startswith("# ") else text
    if not text.strip():
        raise ToolError("The page has no text to read.")
    return text.strip()
