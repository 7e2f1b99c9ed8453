"""Prints a digest of the extension's sources. `make extension` stores it beside the build.

The build itself differs from one folder to the next, so it cannot be made again and compared.
"""

import hashlib
from pathlib import Path

EXTENSION = Path(__file__).parents[1] / "labextension"
SOURCES = ("*.json", "src/**/*.ts", "src/**/*.tsx", "style/*", "schema/*")


def stamp() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in SOURCES for path in EXTENSION.glob(pattern)):
        text = path.read_text(encoding="utf-8")
        digest.update(f"{path.relative_to(EXTENSION).as_posix()}\0{text}\0".encode())
    return digest.hexdigest()


if __name__ == "__main__":
    print(stamp())
