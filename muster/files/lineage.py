"""Which members of its groups a job descends from, in a form that stays small for a long chain.

For each group around a job, by uri, a lineage has the places of its ancestors there, as compressed bits.
"""

import zlib

Lineage = dict[str, bytes]


def pack(places: int) -> bytes:
    return zlib.compress(places.to_bytes((places.bit_length() + 7) // 8, "little"), 1) if places else b""


def in_same_group(lineage: Lineage, uri: str) -> bool:
    """Whether the job `uri` is in one of the lineage's groups."""
    return any(uri.startswith(f"{group}.") for group in lineage)


def is_ancestor(lineage: Lineage, uri: str) -> bool:
    for group, packed in lineage.items():
        if packed and uri.startswith(f"{group}."):
            place = int(uri[len(group) + 1 :].partition(".")[0])
            if int.from_bytes(zlib.decompress(packed), "little") >> place & 1:
                return True
    return False
