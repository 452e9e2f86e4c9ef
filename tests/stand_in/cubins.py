"""Reads from a cubin, which is an ELF file, what the driver checks a launch against."""

import ctypes
import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpu_rf.kernels.kernel import MAX_THREADS

# Attributes in a kernel's `.nv.info` section, as `cuobjdump --dump-elf` names them.
EIATTR_MAX_THREADS, EIATTR_KPARAM_INFO, EIATTR_KPARAM_INFO_V2 = 0x05, 0x17, 0x45
# An attribute of this format has its value after its header. Any other has it within.
EIFMT_SVAL = 4
# From sm_90, the size of a kernel's shared section includes what the system takes of it.
RESERVED_SHARED_BYTES = 1024


class Signature(NamedTuple):
    parameter_sizes: list[int]
    max_threads: int
    static_shared_bytes: int


class _Section(NamedTuple):
    name_offset: int
    offset: int
    n_bytes: int


def read_cubin(address: int) -> bytes:
    """The driver is given no length. The file ends with one of its two tables of headers."""
    header = ctypes.string_at(address, 64)
    segments, sections, segment_bytes, n_segments, section_bytes, n_sections = struct.unpack_from(
        "32xQQ6xHHHH", header
    )
    ends = segments + n_segments * segment_bytes, sections + n_sections * section_bytes
    return ctypes.string_at(address, max(ends))


def signature_of(cubin: bytes, kernel: str, architecture: int) -> Signature | None:
    """None if there is no such kernel."""
    sections = _sections(cubin)
    if not (info := sections.get(f".nv.info.{kernel}")):
        return None
    sizes, max_threads = {}, MAX_THREADS
    for attribute, value in _attributes(cubin[info.offset : info.offset + info.n_bytes]):
        if attribute in (EIATTR_KPARAM_INFO, EIATTR_KPARAM_INFO_V2):
            place, bits = struct.unpack_from("4xH2xI", value)
            sizes[place] = bits >> 18 if attribute == EIATTR_KPARAM_INFO else bits & 0xFFFF
        elif attribute == EIATTR_MAX_THREADS:
            (max_threads,) = struct.unpack_from("I", value)
    shared = sections.get(f".nv.shared.{kernel}")
    n_shared = (
        max(0, shared.n_bytes - RESERVED_SHARED_BYTES * (architecture >= 90)) if shared else 0
    )
    return Signature([sizes[place] for place in range(len(sizes))], max_threads, n_shared)


def _sections(cubin: bytes) -> dict[str, _Section]:
    table, entry_bytes, n_entries, names_entry = struct.unpack_from("40xQ10xHHH", cubin)
    sections = [
        _Section(*struct.unpack_from("I20xQQ", cubin, table + entry * entry_bytes))
        for entry in range(n_entries)
    ]
    names = cubin[sections[names_entry].offset :][: sections[names_entry].n_bytes]
    return {names[s.name_offset :].partition(b"\0")[0].decode(): s for s in sections}


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    while info:
        form, attribute, n_bytes = struct.unpack_from("BBH", info)
        end = 4 + (n_bytes if form == EIFMT_SVAL else 0)
        yield attribute, info[4:end]
        info = info[end:]
