"""What a command prints, within a limit."""

import os


class Output:
    """It keeps the start and the end of all that it reads, so a command that never stops printing costs no memory."""

    def __init__(self, descriptor: int, limit: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._half = limit // 2
        self._kept = bytearray()
        self._left_out = 0
        self.is_open = True

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> bool:
        """Whether there was anything."""
        try:
            chunk = os.read(self._descriptor, 2**20) if self.is_open else b""
        except BlockingIOError:
            return False
        if not chunk:
            self.close()
        self._kept += chunk
        if (excess := len(self._kept) - 2 * self._half) > 0:
            del self._kept[self._half : self._half + excess]
            self._left_out += excess
        return bool(chunk)

    def take(self) -> str:
        """All since the last time."""
        if self._left_out:
            self._kept[self._half : self._half] = f"\n[{self._left_out:,} bytes left out]\n".encode()
        text, self._kept, self._left_out = self._kept.decode(errors="replace"), bytearray(), 0
        return text

    def close(self) -> None:
        if self.is_open:
            os.close(self._descriptor)
        self.is_open = False
