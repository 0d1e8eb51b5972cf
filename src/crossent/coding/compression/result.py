"""How large a compressed file is, beside the model's ideal and beside xz."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from crossent.coding.compression.container import Header, Segment
from crossent.report import Bars, Block, Figure, Figures, Lead, Note, Result, Subject
from crossent.units import Percent, counted


@dataclass(frozen=True)
class SegmentTotals:
    """Totals over segments: how many, their bytes of the original, their tokens and surprise."""

    segments: int = 0
    size: int = 0
    tokens: int = 0
    bits: float = 0.0

    @classmethod
    def of(cls, segment: Segment, bits: float = 0.0) -> "SegmentTotals":
        return cls(1, segment.size, segment.tokens, bits)

    def __add__(self, other: "SegmentTotals") -> "SegmentTotals":
        return SegmentTotals(
            *(getattr(self, each.name) + getattr(other, each.name) for each in fields(self))
        )


@dataclass(frozen=True, repr=False)
class Compression(Result):
    """The sizes of a file and of its compressed form. The attributes are the keys of the JSON.

    Attributes:
        bytes: The size of the original.
        compressed_bytes: The size of the compressed file.
        ideal_bytes: The model's cross-entropy on the segments that it coded, plus the stored size
            of the rest.
        xz_bytes: The size of the original under `xz -6e`, which up to 8 MiB equals `xz -9e`.
            None after decompression.
        modelled_bytes: How much of the original the model coded.
        segments: The number of segments that the model coded.
        tokens: The number of tokens in them.
        model: NAME@REVISION of the model that opening the file needs, or None.
    """

    title: ClassVar[str] = "Compression"

    bytes: int
    compressed_bytes: int
    ideal_bytes: float
    xz_bytes: int | None
    modelled_bytes: int
    segments: int
    tokens: int
    model: str | None
    _file: str | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls, header: Header, totals: SegmentTotals, compressed: int, stored: int, xz: int | None
    ) -> "Compression":
        """The result for a file, given its size, its remainder's, and that of xz's output."""
        model = str(header.model) if header.model else None
        ideal = totals.bits / 8 + stored
        return cls(
            header.size, compressed, ideal, xz, totals.size, totals.segments, totals.tokens, model
        )

    @property
    def bits_per_byte(self) -> float | None:
        """Compressed bits for each byte of the original, or None if that is empty."""
        return 8 * self.compressed_bytes / self.bytes if self.bytes else None

    def to_dict(self) -> dict[str, Any]:
        """The sizes as plain data, with the keys of the command's JSON."""
        sizes = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        return {"unit": "bits", **sizes, "bits_per_byte": self.bits_per_byte}

    def blocks(self) -> Iterator[Block]:
        """The report, starting with its conclusion."""
        yield Lead(self._conclusion())
        names = {"File": self._file, "Model": self.model and self.model.partition("@")[0]}
        if known := {role: name for role, name in names.items() if name}:
            yield Subject(known)
        sizes = {"Original": self.bytes, "xz": self.xz_bytes, "Compressed": self.compressed_bytes}
        details = {}
        if self.model:
            sizes["Ideal"] = round(self.ideal_bytes)
            excess = Percent(self.compressed_bytes / self.ideal_bytes - 1)
            details["Ideal"] = f"the model's cross-entropy; coding and the header add {excess}"
        shown = {label: size for label, size in sizes.items() if size is not None}
        yield Figures(
            [
                Figure(key, counted(size, "byte"), details.get(key, ""))
                for key, size in shown.items()
            ]
        )
        yield Bars("Sizes", list(shown), {"size": list(shown.values())}, "bytes", page_only=True)
        yield Note(self._method())

    def _conclusion(self) -> str:
        original, compressed = (
            counted(each, "byte") for each in (self.bytes, self.compressed_bytes)
        )
        if self.xz_bytes is None:
            return f"{original} restored from {compressed}, and the checksum agrees."
        if self.bits_per_byte is None or self.bits_per_byte >= 8:
            return (
                f"Nothing makes this file smaller: with a header, its {original} take {compressed}."
            )
        share = Percent(self.compressed_bytes / self.xz_bytes)
        return (
            f"{original} became {compressed}: {self.bits_per_byte:.3g} bits per byte, and {share} "
            "of the size that xz gives."
        )

    def _method(self) -> str:
        if not self.model:
            return "The model did not help with this file, and opening it needs none."
        left = self.bytes - self.modelled_bytes
        rest = f" It did not help with the other {counted(left, 'byte')}." if left else ""
        work = f"{counted(self.tokens, 'token')} in {counted(self.segments, 'segment')}"
        return f"The model coded {work}.{rest} Opening the file needs the model {self.model}."
