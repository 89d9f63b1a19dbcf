"""Reads and writes the parameter server's checkpoints, by the format that the manual gives."""

import hashlib
import shutil
import struct

from harness import ROOT, schema

STORED = ROOT / "tests/compat/parameters-v1"


def shards_in(path, version=2):
    """Returns each shard as its header and its arrays' bytes, read by the manual's format alone."""
    contents = path.read_bytes()
    assert contents[:16] == b"MUSTERPS" + struct.pack("<Q", version)
    assert hashlib.sha256(contents[:-32]).digest() == contents[-32:]
    shards, at = [], 24
    while size := struct.unpack_from("<Q", contents, at)[0]:
        start = at + 16 + struct.unpack_from("<Q", contents, at + 8)[0]
        header = schema.message("muster.v1.StoredShard")
        header.ParseFromString(contents[at + 16 : start])
        shards.append((header, contents[start : (at := at + 8 + size)]))
    return shards


def write_checkpoint(path, shards):
    contents = b"MUSTERPS" + struct.pack("<QQ", 1, 99)
    for header, arrays in shards:
        text = header.SerializeToString()
        contents += struct.pack("<QQ", 8 + len(text) + len(arrays), len(text)) + text + arrays
    contents += bytes(8)
    path.write_bytes(contents + hashlib.sha256(contents).digest())


def copy_stored(tmp_path):
    return sorted(shutil.copytree(STORED, tmp_path / "s0/parameters").iterdir())
