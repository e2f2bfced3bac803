"""The settings of a REST API, and of the request that each of its tools stands for."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ModelWrapValidatorHandler, model_validator

from simrl.core.validation import Model, Name
from simrl.scenario.real.base import Secret, Setting, Word, check_url
from simrl.scenario.real.command import RealCommand

Method = Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]
Style = Literal["form", "simple", "label", "matrix", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject"]

METHODS: tuple[Method, ...] = get_args(Method)
BODY = "body"
"""The argument that holds a request's body."""
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
RESERVED_HEADERS = {
    *("authorization", "proxy-authorization", "cookie", "host", "connection", "upgrade", "te", "trailer", "expect"),
    *("accept", "accept-encoding", "content-type", "content-length", "transfer-encoding"),
    *("x-http-method-override", "x-http-method", "x-method-override"),
}
"""They say who asks, where a request goes, what it does or where it ends. No argument may set one."""
SHOWN_HEADERS = (
    *("Retry-After", "RateLimit*", "X-RateLimit-*", "X-Rate-Limit-*", "ETag", "Location", "Link", "Content-Range"),
    *("X-Total*", "X-Page*", "X-Per-Page", "X-PerPage", "X-Next-*", "X-HasMore", "X-Has-More", "*-Cursor"),
    *("WWW-Authenticate", "Allow", "Deprecation", "Sunset"),
)

_REQUEST_LINE = re.compile(rf"({'|'.join(METHODS)}) +(/.*)", re.IGNORECASE | re.DOTALL)
_STARTED_URL = re.compile(r"http://(127\.0\.0\.1|localhost):\{port\}(/.*)?")


def _is_a_path(path: str) -> str:
    segments, _, query = path.partition("?")
    if not path.startswith("/") or "#" in path or not path.isprintable() or {".", ".."} & set(segments.split("/")):
        raise ValueError(f"a path starts with /, and holds no #, `.` or `..`; {path!r} is not one")
    if PLACEHOLDER.search(query):
        raise ValueError(f"{path!r} has an argument after its ?; leave it out, and it is sent in the query")
    return path


def _upper_case(method: Any) -> Any:
    return method.upper() if isinstance(method, str) else method


class Parameter(Model):
    """Where an argument goes in a request, and how a list or an object is written there, in OpenAPI's words."""

    location: Literal["path", "query", "header", "cookie"] | None = Field(None, alias="in")
    name: Name | None = None
    """What the server calls it, where that is not the argument's name."""
    style: Style | Literal["json"] | None = None
    explode: bool | None = None


class Route(Model):
    """The request that a tool stands for. `GET /issues/{id}` is short for a method and a path."""

    model_config = ConfigDict(json_schema_extra={"type": ["object", "string"]})

    method: Annotated[Method, BeforeValidator(_upper_case)]
    path: Annotated[Name, AfterValidator(_is_a_path)]
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    """By argument. One that is not here goes in the path if that names it, and else in the query."""
    content_type: Annotated[str, Field(pattern=r"^[\w.+-]+/[ -~]+$")] = "application/json"
    encoding: dict[str, Parameter] = Field(default_factory=dict)
    """The style of each field of a form."""
    uploads: tuple[Name, ...] = ()
    """The fields of a multipart form that are sent as files."""
    status: Annotated[int, Field(ge=200, le=299)] = 200
    """That of a twin's success."""
    fields: tuple[Name, ...] = ()
    """The fields of a successful reply that the policy sees, such as `labels.name`. By default, all."""

    @model_validator(mode="wrap")
    @classmethod
    def _spelt_out(cls, route: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(route, str):
            return handler(route)
        if not (line := _REQUEST_LINE.fullmatch(route)):
            raise ValueError(f"expected a method and a path, such as `GET /issues/{{id}}`, not {route!r}")
        return handler({"method": line[1], "path": line[2]})

    @model_validator(mode="after")
    def _sets_no_reserved_header(self) -> Self:
        for argument, parameter in self.parameters.items():
            name = parameter.name or argument
            if parameter.location == "header" and (name.lower() in RESERVED_HEADERS or not HEADER_NAME.fullmatch(name)):
                raise ValueError(f"an argument cannot set the header {name!r}")
        return self

    @property
    def placeholders(self) -> list[str]:
        return PLACEHOLDER.findall(self.path)

    @classmethod
    def written_as(cls, text: str) -> Self | None:
        """From a method and a path, as in `POST /admin/reset`."""
        return cls.model_validate(text) if _REQUEST_LINE.fullmatch(text) else None


class RealHttp(RealCommand):
    """A REST API: one that is running, or one that `command` starts."""

    named_by = ("http",)

    http: Setting
    """The base URL, which each tool's path follows."""
    headers: dict[str, Setting] = Field(default_factory=dict)
    query: dict[str, Setting] = Field(default_factory=dict)
    """Sent with every request, as `headers` are."""
    show_headers: tuple[Name, ...] = SHOWN_HEADERS
    """The headers of a reply that the policy sees. `*` stands for any text."""
    refuse_slashes: bool = False
    """Refuse a slash in a path's argument, for a server that reads %2F as one."""
    ready: Annotated[Name, AfterValidator(_is_a_path)] | None = None
    """A path that answers with a success once a started server is ready. By default, it only has to listen."""
    load: tuple[Word, ...] = ()
    """A command that puts `{database}` or `{workdir}` into the server, before each episode."""
    dump: tuple[Word, ...] = ()
    """A command that writes the server's state back there, for the checks."""

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        check_url("http", self.http)
        url = self.http if isinstance(self.http, str) else ""
        if self.command and not _STARTED_URL.fullmatch(url):
            raise ValueError(
                "with a command, http must start with http://127.0.0.1:{port}; "
                "for a server that is running, write `command: null`"
            )
        if self.command and not self.names("port"):
            raise ValueError('tell the server where to listen: pass "{port}" in command or env')
        if "{port}" in url and not self.command:
            raise ValueError("{port} is for a server that simrl starts; add its command, or write the port")
        if "?" in url or "#" in url:
            raise ValueError("http takes no ? or #; put what every request needs under query")
        if (self.env or self.files) and not self.commands:
            raise ValueError("env and files are for a command; a running server takes headers")
        if self.ready and not self.command:
            raise ValueError("ready is for a server that simrl starts; add its command")
        if wrong := [name for name in self.headers if not HEADER_NAME.fullmatch(name)]:
            raise ValueError(f"{wrong[0]!r} cannot be the name of a header")
        return self

    @property
    def commands(self) -> dict[str, tuple[str, ...]]:
        return {key: words for key in ("command", "load", "dump") if (words := getattr(self, key))}

    @property
    def secrets(self) -> list[Secret]:
        settings = (self.http, *self.headers.values(), *self.query.values())
        return super().secrets + [value for value in settings if isinstance(value, Secret)]

    def uses(self, placeholder: str) -> bool:
        """What `load` copies into a server does not change with it, unless `dump` copies it back."""
        return self.names(placeholder) and (bool(self.dump) or not self.load)
