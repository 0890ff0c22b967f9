"""A zarr store that is read through two plain functions."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store


class ReadOnlyStore(Store):
    """A subclass gives `read` and `children`, which run in threads so that requests overlap."""

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self) -> None:
        super().__init__(read_only=True)

    def read(self, key: str, span: slice) -> bytes | None:
        """Return these bytes of a file, or None if there is no such file."""
        raise NotImplementedError

    def children(self, folder: str) -> Sequence[str]:
        """Return the names in a folder. The root is the empty string."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await asyncio.to_thread(self.read, key, _as_slice(byte_range))
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.read, key, slice(0, 0)) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self.children, prefix.strip("/")):
            yield name

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError("this store lists one folder at a time")

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def set(self, key: str, value: Any) -> None:
        raise NotImplementedError("this store is read-only")

    async def delete(self, key: str) -> None:
        raise NotImplementedError("this store is read-only")


def _as_slice(request: ByteRequest | None) -> slice:
    if request is None:
        return slice(None)
    if isinstance(request, RangeByteRequest):
        return slice(request.start, request.end)
    if isinstance(request, OffsetByteRequest):
        return slice(request.offset, None)
    return slice(-request.suffix, None)
