"""Rows of one zarr array, at the cost of decompressing them.

zarr's own read path copies each chunk twice and serialises threads on its event loop. Chunks that
are plain compressed bytes, as nearly all are, go straight from numcodecs into the result instead.
"""

import zlib
from collections.abc import Iterator
from itertools import chain, islice, product
from math import prod
from operator import floordiv, mod, mul
from typing import Any, TypeAlias

import numcodecs
import numpy as np
import zarr
from numcodecs.abc import Codec
from zarr.storage import FsspecStore, LocalStore

from daskdr.catalog.locations import Location, means_absent
from daskdr.core.arrays import Array
from daskdr.errors import ReadError

_Index: TypeAlias = tuple[int, ...]

_COMPRESSORS = ("zstd", "blosc", "gzip", "zlib", "lz4", "crc32c")
_UNWRITTEN = b"\xa5\xc3\x96\xe1"
_NEIGHBOURS = 2
_CONTINUOUS_VALUES = 16
_RARE_SHARE = 0.01
_SHORTEST_RUN = 4


def zarr_store(location: Location) -> Any:
    """A read-only zarr store at `location`."""
    if location.is_local:
        return LocalStore(location.path, read_only=True)
    store = FsspecStore.from_mapper(location.fs.get_mapper(location.bare_path), read_only=True)
    return _WebStore(store, location.query) if location.is_web else store


class _WebStore(FsspecStore):
    """A store on the web whose every file is asked for with the same query string, if any."""

    def __init__(self, store: FsspecStore, query: str) -> None:
        super().__init__(store.fs, read_only=True, path=store.path)
        self._query = query

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            return await super().get(key + self._query, prototype, byte_range)
        except Exception as error:
            # zarr tries the documents of both its formats; a chunk that is forbidden is an error.
            if key.rpartition("/")[2].startswith((".z", "zarr.json")) and means_absent(error):
                return None
            raise


class ChunkReader:
    """Reads one array, and decides what an absent chunk means.

    In a `complete` array every chunk was written. `fill_is_null` says that the fill value is
    declared as missing.
    """

    def __init__(
        self, name: str, array: Any, location: Location, *, complete: bool, fill_is_null: bool
    ) -> None:
        self._name, self._location = name, location
        self._complete, self._fill_is_null = complete, fill_is_null
        self._metadata = array.metadata
        self._shape: _Index = array.shape
        self._chunks: _Index = array.chunks
        self._objects: _Index = array.shards or array.chunks
        self._is_sharded = array.shards is not None
        self._dtype, self._codecs = _plain_encoding(array)

    def read_region(self, region: list[range], axis: int) -> Array:
        """A box of values. An absent chunk is judged by its neighbours along `axis`."""
        if self._codecs is None:
            for index in _overlapping(region, self._objects):
                if self._object(index).info() is None:
                    self._check_absent(tuple(map(mul, index, self._per_object)), axis)
            return self._select(tuple(slice(span.start, span.stop) for span in region))
        result = np.empty([len(span) for span in region], self._dtype)
        shard_indices: dict[_Index, Array | None] = {}

        def fill(index: _Index) -> None:
            source, target = _overlap(index, self._chunks, region)
            part = result[target]
            direct = part.shape == self._chunks and part.flags.c_contiguous
            chunk = part if direct else np.empty(self._chunks, self._dtype)
            if not self._decode(index, chunk, shard_indices):
                self._check_absent(index, axis)
                part[...] = self._fill_value
            elif not direct:
                part[...] = chunk[source]

        self._location.map(fill, list(_overlapping(region, self._chunks)))
        return result

    @property
    def _fill_value(self) -> Any:
        return 0 if self._metadata.fill_value is None else self._metadata.fill_value

    @property
    def _per_object(self) -> _Index:
        return tuple(map(floordiv, self._objects, self._chunks))

    def _object(self, index: _Index) -> Location:
        return self._location / str(self._metadata.encode_chunk_key(index))

    def _object_index(self, chunk: _Index) -> _Index:
        return tuple(map(floordiv, chunk, self._per_object))

    def _decode(self, index: _Index, out: Array, shard_indices: dict[_Index, Array | None]) -> bool:
        """Fill `out` with a chunk's values, unless the chunk is absent."""
        outer = self._object_index(index)
        location = self._object(outer)
        try:
            if self._is_sharded:
                if outer not in shard_indices:
                    shard_indices[outer] = self._shard_index(location)
                stored = self._read_inner(location, index, shard_indices[outer])
            else:
                stored = location.read_bytes()
            if stored is not None:
                _decompress(stored, self._codecs or [], out.reshape(-1).view(np.uint8))
        except ReadError:
            raise
        except (RuntimeError, ValueError, EOFError, OSError, zlib.error) as error:
            message = f"Column {self._name!r} is damaged: {location} is truncated or corrupt."
            raise ReadError(message) from error
        return stored is not None

    def _shard_index(self, shard: Location) -> Array | None:
        """The offset and length of each chunk of a shard, which end the shard with a checksum."""
        stored = shard.read_bytes(-16 * prod(self._per_object) - 4)
        if stored is None:
            return None
        entries = numcodecs.get_codec({"id": "crc32c"}).decode(stored)
        return np.frombuffer(entries, "<i8").reshape(*self._per_object, 2)

    def _read_inner(self, shard: Location, index: _Index, entries: Array | None) -> bytes | None:
        if entries is None:
            return None
        offset, length = entries[tuple(map(mod, index, self._per_object))].tolist()
        return None if offset == -1 else shard.read_bytes(offset, offset + length) or b""

    def _select(self, selection: tuple[slice, ...]) -> Array:
        def fetch() -> Array:
            store, version = zarr_store(self._location), self._metadata.zarr_format
            return np.asarray(zarr.open_array(store, mode="r", zarr_format=version)[selection])

        return self._location.attempt(fetch)

    def _check_absent(self, index: _Index, axis: int) -> None:
        """Raise unless the absent chunk may have held nothing but the fill value."""
        lost = f"Column {self._name!r} has lost its chunk {self._object(self._object_index(index))}"
        if self._complete:
            raise ReadError(f"{lost}. Restore the store, or write it again.")
        document = "zarr.json" if self._metadata.zarr_format == 3 else ".zarray"
        if (self._location / document).read_bytes() is None:
            raise ReadError(f"Column {self._name!r} is gone: {self._location} no longer exists.")
        if self._dtype.kind in "iuf" and not self._fill_is_plausible(index, axis):
            raise ReadError(
                f"{lost}: it would read as a run of {self._fill_value} among continuous values. "
                "Restore it, or write the array with write_empty_chunks=True if the run is real."
            )

    def _fill_is_plausible(self, index: _Index, axis: int) -> bool:
        fill = self._fill_value
        inside, _ = _overlap(index, self._chunks, list(map(range, self._shape)))
        size = prod(span.stop - span.start for span in inside)
        if self._fill_is_null or not np.isfinite(fill) or size < _SHORTEST_RUN:
            return True
        count = -(-self._shape[axis] // self._chunks[axis])
        before = self._neighbours(index, axis, range(index[axis] - 1, -1, -1))
        after = self._neighbours(index, axis, range(index[axis] + 1, count))
        edges = [side[0].take(end, axis) for side, end in ((before, -1), (after, 0)) if side]
        if not edges or any(np.all(edge == fill) for edge in edges):
            return True
        values = np.concatenate([chunk.ravel() for chunk in chain(before, after)])
        is_rare = np.mean(values == fill) < _RARE_SHARE
        return not (is_rare and len(np.unique(values)) > _CONTINUOUS_VALUES)

    def _neighbours(self, index: _Index, axis: int, steps: range) -> list[Array]:
        """The nearest chunks that exist, in one direction."""
        indices = ((*index[:axis], step, *index[axis + 1 :]) for step in steps[:64])
        return list(islice((c for c in map(self._chunk, indices) if c is not None), _NEIGHBOURS))

    def _chunk(self, index: _Index) -> Array | None:
        inside, selection = _overlap(index, self._chunks, list(map(range, self._shape)))
        if self._codecs is None:
            exists = self._object(self._object_index(index)).info() is not None
            return self._select(selection) if exists else None
        chunk = np.empty(self._chunks, self._dtype)
        return chunk[inside] if self._decode(index, chunk, {}) else None


def _plain_encoding(array: Any) -> tuple[np.dtype[Any], list[Codec] | None]:
    """The stored type and the compressors, which are None if there is more to the encoding."""
    dtype = np.dtype(array.dtype)
    if dtype.kind not in "biuf" or array.filters or (array.shards and not _is_plain_shard(array)):
        return dtype, None
    if array.metadata.zarr_format == 2:
        plain = array.order == "C" or array.ndim == 1
        names = [codec.codec_id for codec in array.compressors]
    else:
        serializer = array.serializer.to_dict()
        plain = serializer["name"] == "bytes"
        big = serializer.get("configuration", {}).get("endian") == "big"
        dtype = dtype.newbyteorder(">" if big else "<")
        names = [codec.to_dict()["name"].removeprefix("numcodecs.") for codec in array.compressors]
    if not plain or not set(names) <= set(_COMPRESSORS):
        return dtype, None
    return dtype, [numcodecs.get_codec({"id": name}) for name in reversed(names)]


def _is_plain_shard(array: Any) -> bool:
    sharding, *others = array.metadata.codecs
    settings = sharding.to_dict()["configuration"]
    index_codecs = [codec["name"] for codec in settings["index_codecs"]]
    return (
        not others and settings["index_location"] == "end" and index_codecs == ["bytes", "crc32c"]
    )


def _decompress(stored: Any, codecs: list[Codec], out: Array) -> None:
    for codec in codecs:
        # Blosc trusts the length in its header, and would read past a truncated chunk's end.
        if codec.codec_id == "blosc" and int.from_bytes(stored[12:16], "little") != len(stored):
            raise EOFError
        if codec is codecs[-1] and codec.codec_id != "crc32c" and len(out) >= len(_UNWRITTEN):
            # numcodecs does not say how much of `out` it filled.
            out[-len(_UNWRITTEN) :] = list(_UNWRITTEN)
            codec.decode(stored, out)
            if out[-len(_UNWRITTEN) :].tobytes() != _UNWRITTEN:
                return
        stored = codec.decode(stored)
    out[:] = np.frombuffer(stored, np.uint8).reshape(out.shape)


def _overlapping(region: list[range], chunks: _Index) -> Iterator[_Index]:
    """The indices of the chunks that hold some of a region."""
    if prod(map(len, region)):
        spans = zip(region, chunks, strict=True)
        yield from product(*(range(s.start // size, -(-s.stop // size)) for s, size in spans))


def _overlap(
    index: _Index, chunks: _Index, region: list[range]
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Where a chunk and a region overlap, as seen from each."""
    in_chunk, in_region = [], []
    for number, size, span in zip(index, chunks, region, strict=True):
        low, high = max(number * size, span.start), min((number + 1) * size, span.stop)
        in_chunk.append(slice(low - number * size, high - number * size))
        in_region.append(slice(low - span.start, high - span.start))
    return tuple(in_chunk), tuple(in_region)
