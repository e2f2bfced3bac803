from simrl.envs.backends.system import RealSystem
from simrl.envs.protocol import Backend, Meter
from simrl.scenario.real import RealHttp


class HttpSystem(RealSystem[RealHttp]):
    def backend(self, meter: Meter) -> Backend:
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError
