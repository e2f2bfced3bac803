"""A REST API as the real system."""

from collections.abc import Iterator

from pydantic import ValidationError

from simrl.core.errors import Problem, suggest
from simrl.envs.backends.launch import missing_program, without_secrets
from simrl.envs.backends.managed import Managed
from simrl.envs.backends.system import RealSystem
from simrl.envs.protocol import Meter
from simrl.scenario.real import RealHttp
from simrl.scenario.real.http import Route


class HttpSystem(RealSystem[RealHttp]):
    def backend(self, meter: Meter) -> Managed:
        from simrl.envs.backends.http_backend import HttpBackend

        backend = HttpBackend(self.real, self.scenario.tools_by_name)
        return Managed(backend, self.real, meter, backend.own_call)

    def describe(self) -> str:
        if self.is_shared:
            isolation = "one episode at a time" if self.is_restored else "never reset, so episodes share its state"
            return f"real: the REST API at `{without_secrets(self.real.http)}`, {isolation}"
        isolation = "restored for each episode" if self.real.reuse else "started for each episode"
        return f"real: the REST API of `{' '.join(self.real.command)}`, {isolation}"

    @property
    def is_shared(self) -> bool:
        return not self.real.command

    @property
    def is_restored(self) -> bool:
        return bool(self.real.reset or self.real.load) or (not self.is_shared and super().is_restored)

    def launch_problems(self) -> Iterator[Problem]:
        yield from super().launch_problems()
        yield from missing_program(self.real)
        yield from self._unrouted_tools()
        yield from self._unrouted_own_calls()

    def ways_to_show(self, part: str) -> list[str]:
        started = [] if self.is_shared or self.real.load else [f'pass "{{{part}}}" in real.command or real.env']
        return [*started, f'name a command that writes it to "{{{part}}}", as real.dump']

    def _unrouted_tools(self) -> Iterator[Problem]:
        for tool in self.scenario.tools:
            if tool.http is None:
                cause = f"tool {tool.name!r} names no request; add one, such as `http: GET /issues/{{id}}`"
                yield Problem(cause, tool.place())
                continue
            sent_as = {p.name or argument: argument for argument, p in tool.http.parameters.items()}
            for name in (*(sent_as.get(name, name) for name in tool.http.placeholders), *tool.http.parameters):
                if name not in tool.properties:
                    cause = f"the request of {tool.name!r} names {name!r}, which is not one of its parameters"
                    yield Problem(cause + suggest(name, tool.properties), tool.place("http"))

    def _unrouted_own_calls(self) -> Iterator[Problem]:
        tools = [tool.name for tool in self.scenario.tools]
        for key in ("reset", "snapshot"):
            for call in getattr(self.real, key):
                if not (call.name in tools or _is_a_request(call.name)):
                    cause = f"real.{key}: {call.name!r} is neither a tool nor a request, such as `POST /admin/reset`"
                    yield Problem(cause, call.place() or self.real.place(key))


def _is_a_request(text: str) -> bool:
    try:
        return Route.written_as(text) is not None
    except ValidationError:
        return False
