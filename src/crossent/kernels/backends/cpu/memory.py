"""Loads and stores of a vector of lanes, for every element type and stride."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from llvmlite import ir

from crossent.internals.numba import has_feature
from crossent.kernels.backends.cpu.lanes import BIT, I32, I64, Lanes, type_suffix
from crossent.kernels.backends.protocol import Value

Access = Literal["dense", "repeated", "scattered"]
"""Where the lanes lie in memory: side by side, all at one address, or at any other stride."""

_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}

# Without an instruction for it, LLVM converts float16 through a library that Numba does not load.
CONVERTS_FLOAT16 = has_feature("f16c") or platform.machine().lower() in ("arm64", "aarch64")


def item_bytes(dtype: str) -> int:
    return 1 if dtype == "bool" else int(dtype.lstrip("abfilnotu")) // 8


@dataclass(frozen=True)
class Cursor:
    """A place in an array. Addresses and strides are 64-bit counts of bytes."""

    lanes: Lanes
    dtype: str
    access: Access
    address: ir.Value
    lane_stride: ir.Value

    def moved(self, steps: ir.Value, stride: ir.Value) -> Cursor:
        builder = self.lanes.builder
        return replace(self, address=builder.add(self.address, builder.mul(steps, stride)))

    @property
    def _element(self) -> ir.Type:
        return _FLOATS.get(self.dtype) or ir.IntType(8 * item_bytes(self.dtype))

    def load(self, mask: ir.Value | None) -> Value:
        """The lanes in the working precision. Those outside the mask are not read."""
        return self._to_float(self._load(mask))

    def load_integers(self, mask: ir.Value | None) -> ir.Value:
        builder, raw = self.lanes.builder, self._load(mask)
        widen = builder.sext if self.dtype.startswith("int") else builder.zext
        return widen(raw, self.lanes.vector(I64))

    def gather(self, offsets: ir.Value, mask: ir.Value) -> Value:
        """Like `load`, with each lane a further number of bytes along."""
        pointers = self._pointers(offsets)
        return self._to_float(self._masked("gather", pointers, mask))

    def store(self, value: Value, mask: ir.Value | None) -> None:
        lanes, raw = self.lanes, self._from_float(value)
        if self.access == "repeated":
            first = lanes.builder.extract_element(raw, I32(0))
            lanes.builder.store(first, self._pointer(first.type), align=1)
        elif self.access == "scattered" and mask is None:
            for lane, place in enumerate(self._each_lane()):
                item = lanes.builder.extract_element(raw, I32(lane))
                lanes.builder.store(item, place._pointer(item.type), align=1)
        elif self.access == "scattered":
            self._masked("scatter", self._pointers(), mask, raw)
        elif mask is None:
            lanes.builder.store(raw, self._pointer(raw.type), align=1)
        else:
            self._masked("store", self._pointer(raw.type), mask, raw)

    def prefetch(self) -> None:
        """Start to bring the lanes into the second-level cache."""
        for line in range(0, self.lanes.count * item_bytes(self.dtype), 64):
            pointer = self.moved(I64(1), I64(line))._pointer(ir.IntType(8))
            self.lanes.intrinsic("prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))

    def _load(self, mask: ir.Value | None) -> ir.Value:
        lanes, vector = self.lanes, self.lanes.vector(self._element)
        if self.access == "repeated":
            return lanes.splat(self._read(self._element))
        if self.access == "dense":
            pointer = self._pointer(vector)
            return self._read(vector) if mask is None else self._masked("load", pointer, mask)
        if mask is not None:
            return self._masked("gather", self._pointers(), mask)
        # On most processors, plain loads beat the gather instruction.
        loaded = vector(None)
        for lane, place in enumerate(self._each_lane()):
            loaded = lanes.builder.insert_element(loaded, place._read(self._element), I32(lane))
        return loaded

    def _each_lane(self) -> Iterator[Cursor]:
        place = self
        for _ in range(self.lanes.count):
            yield place
            place = place.moved(I64(1), self.lane_stride)

    def _read(self, type: ir.Type) -> ir.Value:
        return self.lanes.builder.load(self._pointer(type), align=1, typ=type)

    def _pointer(self, type: ir.Type) -> ir.Value:
        return self.lanes.builder.inttoptr(self.address, type.as_pointer())

    def _pointers(self, offsets: ir.Value | None = None) -> ir.Value:
        lanes, builder = self.lanes, self.lanes.builder
        steps = builder.mul(lane_numbers(lanes), lanes.splat(self.lane_stride))
        steps = steps if offsets is None else builder.add(steps, offsets)
        addresses = builder.add(lanes.splat(self.address), steps)
        return builder.inttoptr(addresses, lanes.vector(self._element.as_pointer()))

    def _masked(
        self, operation: str, place: ir.Value, mask: ir.Value | None, stored: ir.Value | None = None
    ) -> ir.Value:
        lanes, vector = self.lanes, self.lanes.vector(self._element)
        name = f"masked.{operation}.{type_suffix(vector)}.{type_suffix(place.type)}"
        mask = lanes.filled(lanes.vector(BIT), 1) if mask is None else mask
        if stored is None:
            return lanes.intrinsic(name, vector, place, I32(1), mask, vector(None))
        return lanes.intrinsic(name, ir.VoidType(), stored, place, I32(1), mask)

    def _to_float(self, raw: ir.Value) -> Value:
        lanes, builder = self.lanes, self.lanes.builder
        if "float" not in self.dtype:
            convert = builder.sitofp if self.dtype.startswith("int") else builder.uitofp
            return lanes.traced(convert(raw, lanes.floats))
        if self.dtype == "bfloat16":
            upper = lanes.integer("shl", builder.zext(raw, lanes.vector(I32)), 16)
            raw = builder.bitcast(upper, lanes.vector(ir.FloatType()))
        elif self.dtype == "float16":
            raw = builder.bitcast(raw, lanes.vector(ir.HalfType()))
        resize = builder.fptrunc if self.dtype == "float64" else builder.fpext
        return lanes.traced(resize(raw, lanes.floats))

    def _from_float(self, value: Value) -> ir.Value:
        lanes, builder, raw = self.lanes, self.lanes.builder, self.lanes.code(value)
        if self.dtype == "float64":
            return builder.fpext(raw, lanes.vector(ir.DoubleType()))
        if self.dtype == "float32":
            return builder.fptrunc(raw, lanes.vector(ir.FloatType()))
        raw, halves = (
            builder.fptrunc(raw, lanes.vector(ir.FloatType())),
            lanes.vector(self._element),
        )
        if self.dtype == "float16":
            return builder.bitcast(builder.fptrunc(raw, lanes.vector(ir.HalfType())), halves)
        # A bfloat16 is the upper half of a float32, rounded to the nearest, or at a tie to even.
        words = builder.bitcast(raw, lanes.vector(I32))
        odd = lanes.integer("and_", lanes.integer("lshr", words, 16), 1)
        upper = lanes.integer("lshr", builder.add(words, lanes.integer("add", odd, 0x7FFF)), 16)
        is_nan = builder.fcmp_unordered("uno", raw, raw)
        return builder.trunc(
            builder.select(is_nan, lanes.filled(words.type, 0x7FC0), upper), halves
        )


def lane_numbers(lanes: Lanes) -> ir.Constant:
    return lanes.vector(I64)([I64(lane) for lane in range(lanes.count)])
