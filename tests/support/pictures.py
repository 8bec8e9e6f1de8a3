"""Small, valid images of each type that `read` returns."""

import base64
import random
import struct
import zlib

GIF = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
ANIMATED_GIF = GIF[:-1] + GIF[19:]
WEBP = base64.b64decode("UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA==")
LOSSY_WEBP = base64.b64decode("UklGRiIAAABXRUJQVlA4IBYAAAAwAQCdASoBAAEADsD+JaQAA3AAAAAA")


def png(width, height, *, rows=None, comment=b""):
    """Grey noise, with fewer `rows` than its header announces if asked."""
    noise = random.Random(0)
    pixels = b"".join(b"\0" + noise.randbytes(width) for _ in range(rows or height))
    chunks = [
        b"IHDR" + struct.pack(">IIB4x", width, height, 8),
        b"tEXtComment\0" + comment,
        b"IDAT" + zlib.compress(pixels),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def jpeg(width, height, *, thumbnail=b""):
    """Plain grey: each block of 8 by 8 pixels is two zero bits."""
    one_code = b"\1" + bytes(16)
    segments = [
        (0xE1, thumbnail),
        (0xDB, b"\0" + b"\1" * 64),
        (0xC0, struct.pack(">BHH", 8, height, width) + b"\1\1\x11\0"),
        (0xC4, b"\0" + one_code + b"\x10" + one_code),
        (0xDA, b"\1\1\0\0\x3f\0"),
    ]
    header = b"".join(struct.pack(">BBH", 0xFF, kind, len(body) + 2) + body for kind, body in segments)
    return b"\xff\xd8" + header + bytes(-(-width // 8) * -(-height // 8) // 4 + 1) + b"\xff\xd9"
