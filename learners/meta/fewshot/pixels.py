"""A memory-mapped cache of decoded images, so that a data set need not fit in memory."""

import contextlib
import functools
import hashlib
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image, ImageOps

from learners.meta import SetupError, cache
from learners.meta.fewshot.splits import ImageFile
from learners.support.files import open_atomic
from learners.support.progress import show_progress

# Pillow detects the format from the contents, and runs external programs for some other formats.
IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
DIGEST_BYTES = 32
_DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class PixelStore:
    """A file of uint8 pixels, images × height × width × channels, followed by their SHA-256."""

    path: Path
    shape: tuple[int, int, int, int]
    digest: str

    def __getitem__(self, indices: NDArray[np.intp]) -> NDArray[np.uint8]:
        return np.asarray(np.memmap(self.path, np.uint8, "r", shape=self.shape)[indices])


def load_decoded_images(files: Sequence[ImageFile], size: int, channels: int) -> PixelStore:
    """Return the decoded `files`, decoding them into the cache unless it has a valid entry."""
    shape = (len(files), size, size, channels)
    key = hashlib.sha256(repr((shape, PIL.__version__)).encode() + Path(__file__).read_bytes())
    get_signature = functools.cache(_get_file_signature)
    for file in files:
        key.update(repr((str(file), get_signature(file.path))).encode())
    path = cache.get_cache_directory() / f"images-{key.hexdigest()[:32]}.pixels"
    n_bytes = int(np.prod(shape))
    try:
        digest = _read_verified_digest(path, n_bytes) or _write_pixels(path, files, size, channels)
    except OSError as error:
        raise SetupError(
            f"cannot cache the decoded images in {path.parent} ({error.strerror}). Set "
            f"ALANSIM_CACHE to a writable directory with {n_bytes / 1e6:,.0f} MB free."
        ) from None
    return PixelStore(path, shape, digest.hex())


def decode_image(source: Path | IO[bytes], size: int, channels: int) -> bytes:
    """Return an image's pixels after EXIF rotation, compositing on white and resizing to `size`."""
    with Image.open(source, formats=IMAGE_FORMATS) as source_image:
        # Decode a large JPEG at reduced resolution, which is faster.
        source_image.draft(None, (4 * size, 4 * size))
        image = ImageOps.exif_transpose(source_image)
    if image.mode == "F":
        raise ValueError("mode 'F' is not supported: floating-point pixels have no defined range")
    # `convert` would clip 16-bit greyscale instead of scaling it.
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    return image.resize((size, size), Image.Resampling.LANCZOS).tobytes()


def _get_file_signature(path: Path) -> tuple[int, int]:
    try:
        file_stat = path.stat()
    except OSError as error:
        raise SetupError(
            f"{path}: cannot read the file ({error.strerror}). Fix or remove it."
        ) from None
    return file_stat.st_size, file_stat.st_mtime_ns


def _read_verified_digest(path: Path, n_bytes: int) -> bytes | None:
    if not path.is_file() or path.stat().st_size != n_bytes + DIGEST_BYTES:
        return None
    contents = np.memmap(path, np.uint8, "r")
    digest = hashlib.sha256(contents[:n_bytes].data).digest()
    return digest if digest == contents[n_bytes:].tobytes() else None


def _write_pixels(path: Path, files: Sequence[ImageFile], size: int, channels: int) -> bytes:
    digest = hashlib.sha256()
    with (
        open_atomic(path) as output_file,
        show_progress("Decoding", len(files), "images") as update_progress,
    ):
        for n_decoded, pixels in enumerate(_decode_images(files, size, channels), 1):
            digest.update(pixels)
            output_file.write(pixels)
            update_progress(n_decoded)
        output_file.write(digest.digest())
    return digest.digest()


def _decode_images(files: Sequence[ImageFile], size: int, channels: int) -> Iterator[bytes]:
    with contextlib.ExitStack() as exit_stack:
        open_archive = functools.cache(lambda path: exit_stack.enter_context(zipfile.ZipFile(path)))
        for file in files:
            try:
                source = open_archive(file.path).open(file.member) if file.member else file.path
                yield decode_image(source, size, channels)
            except (*_DECODE_ERRORS, Image.DecompressionBombError) as error:
                is_unknown_format = isinstance(error, PIL.UnidentifiedImageError)
                cause = "unrecognised image format" if is_unknown_format else error
                raise SetupError(
                    f"{file}: cannot read this image ({cause}). Replace or remove it."
                ) from None
