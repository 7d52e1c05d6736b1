"""A digest of a Python file and of the local modules that it imports, for cache keys."""

import hashlib
import re
from pathlib import Path

# `ast.parse` would add about 0.2 s to each start. A false match only adds a file to the digest.
_IMPORT = re.compile(
    r"^[ \t]*(?:lazy +)?(?:from +(\.*)([\w.]*) +)?import +(\([^)]*\)|(?:\\\r?\n|.)*)", re.MULTILINE
)


class SourceHasher:
    """Hashes files with their transitive imports under `import_root`. It reads each file once."""

    def __init__(self, import_root: Path) -> None:
        self._import_root = import_root
        self._modules: dict[Path, tuple[bytes, list[Path]]] = {}

    def add_source(self, file: Path, source: bytes) -> None:
        """Use `source` as the content of `file`."""
        self._modules[file] = source, self._find_imports(file, source)

    def hash_file(self, file: Path) -> str:
        digest, files = hashlib.sha256(), [file]
        for path in files:
            if path not in self._modules:
                self.add_source(path, path.read_bytes())
            source, imports = self._modules[path]
            digest.update(source + b"\0")
            files += [imported for imported in imports if imported not in files]
        return digest.hexdigest()[:16]

    def _find_imports(self, file: Path, source: bytes) -> list[Path]:
        files: dict[Path, None] = {}
        for dots, package, names in _IMPORT.findall(source.decode(errors="replace")):
            base = file.joinpath(*[".."] * len(dots)).resolve() if dots else self._import_root
            for name in ("", *re.findall(r"\w[\w.]*", names)):
                stem = base.joinpath(*package.split("."), *name.split("."))
                for path in (stem / "__init__.py", Path(f"{stem}.py")):
                    if path.is_file():
                        files[path] = None
        return list(files)
