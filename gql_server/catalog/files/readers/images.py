"""Makes an image one that a model takes, and can read."""

import io
import math

import pi_heif
from PIL import AvifImagePlugin, Image, ImageDraw, ImageFile, ImageOps

from gql_server.catalog.files.readers.reading import Refused

_FORMATS = ["PNG", "JPEG", "GIF", "WEBP", "AVIF", "HEIF", "TIFF", "BMP"]
_LARGEST_PNG_BYTES = 1024 * 1024
# An image that is this many times as high as it is wide is cut into columns.
_TALL = 3
_CAPTION_HEIGHT, _CAPTION_WIDTH = 32, 800

pi_heif.register_heif_opener(decode_threads=1)
# Each thread counts against the cap on memory.
AvifImagePlugin.DEFAULT_MAX_THREADS = 1


def scale_image(content: bytes, longest_side: int) -> tuple[str, bytes]:
    """The media type and bytes of the first frame: upright, no larger than asked, and without its metadata."""
    opened = _opened(content)
    notes = []
    if opened.format == "TIFF" and (pages := getattr(opened, "n_frames", 1)) > 1:
        notes.append(f"This is only the first page of {pages}.")
    is_photo = opened.format in ("JPEG", "MPO", "HEIF", "AVIF")
    opened.draft(None, (longest_side, longest_side))
    image = _in_eight_bits(ImageOps.exif_transpose(opened)).convert("RGBA")
    if image.height > max(_TALL * image.width, 2 * longest_side):
        columns = round(math.sqrt(image.height / image.width))
        image = _side_by_side(image, columns)
        notes.append(f"One tall image, cut into {columns} overlapping columns.")
    flat = _on_white(image, longest_side, " ".join(notes))
    # PNG keeps the text of a screenshot sharp.
    if not is_photo:
        flat.save(png := io.BytesIO(), "PNG")
        if png.tell() <= _LARGEST_PNG_BYTES:
            return "image/png", png.getvalue()
    flat.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return "image/jpeg", jpeg.getvalue()


def _on_white(image: Image.Image, longest_side: int, caption: str) -> Image.Image:
    """Scaled down, under its caption. As part of the image, that reaches every kind of model and agent."""
    top, least_width = (_CAPTION_HEIGHT, min(_CAPTION_WIDTH, longest_side)) if caption else (0, 0)
    image.thumbnail((longest_side, max(longest_side - top, 1)))
    flat = Image.new("RGB", (max(image.width, least_width), image.height + top), "white")
    flat.paste(image, (0, top), mask=image)
    if caption:
        ImageDraw.Draw(flat).text((4, 4), caption, "black", font_size=18)
    return flat


def _opened(content: bytes) -> Image.Image:
    # While the header is read, this only forgives a bad checksum on a PNG's optional chunk, as browsers do. While the
    # pixels are read, it would pass half an image for a whole one.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise Refused("The image has too many pixels to be read. Scale it down.") from None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = False


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion makes every grey above 255 white."""
    if not image.mode.startswith(("I", "F")):
        return image
    greys = image.convert("I").convert("F") if image.mode != "F" else image
    brightest = greys.getextrema()[1]
    assert isinstance(brightest, float)
    # Scanners store 10, 12 or 14 bits in 16, so white is the top of the range that is in use.
    white = 2 ** math.ceil(math.log2(brightest + 1)) - 1 if brightest > 1 else 1
    return greys.point(lambda grey: grey * (255 / white)).convert("L")


def _side_by_side(image: Image.Image, columns: int) -> Image.Image:
    """The columns overlap, so that a line of text that a cut goes through is whole in one of them."""
    step, overlap, gap = math.ceil(image.height / columns), image.width // 10, image.width // 40 + 1
    sheet = Image.new("RGBA", (columns * (image.width + gap) - gap, step + overlap), "grey")
    for column in range(columns):
        piece = image.crop((0, column * step, image.width, min((column + 1) * step + overlap, image.height)))
        sheet.paste(piece, (column * (image.width + gap), 0))
    return sheet
