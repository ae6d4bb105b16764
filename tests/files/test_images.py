"""The images of phones and scanners come out as ones that a model can read."""

import io
import subprocess
import sys

import pytest
from PIL import Image, PngImagePlugin

from gql_server.catalog.files.readers.images import scale_image
from tests.support.files import picture


def saved(image, format="PNG", **options):
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def scaled(content):
    return Image.open(io.BytesIO(scale_image(content, 1568)[1]))


@pytest.mark.parametrize("format", ["AVIF", "TIFF", "BMP", "HEIF"])
def test_other_formats_become_png_or_jpeg(format):
    if format == "HEIF":  # in a process of its own, because the writer brings another copy of the reader's library
        script = (
            "import pillow_heif, sys; pillow_heif.encode('RGB', (64, 32), b'\\xff\\0\\0' * 2048, sys.stdout.buffer)"
        )
        content = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    else:
        content = saved(Image.new("RGB", (64, 32), "red"), format)
    image = scaled(content)
    assert image.format in ("PNG", "JPEG") and image.size == (64, 32)
    assert image.getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=8)


@pytest.mark.parametrize(("format", "white"), [("PNG", 65_535), ("TIFF", 65_535), ("TIFF", 4_095)])
def test_deep_greys_keep_their_contrast(format, white):
    image = Image.new("I;16", (2, 1), white * 4 // 5)
    image.putpixel((0, 0), white // 5)
    shown = scaled(saved(image, format))
    assert [shown.getpixel((x, 0))[0] for x in (0, 1)] == pytest.approx([51, 204], abs=1)


def has_caption(image):
    return image.convert("L").crop((0, 0, 300, 30)).getextrema()[0] < 50


def test_a_long_screenshot_is_cut_into_columns_that_stay_legible():
    screenshot = Image.new("RGB", (1170, 12_000), "white")
    screenshot.paste("red", (0, 11_900, 1170, 12_000))
    image = scaled(saved(screenshot, compress_level=1))
    assert max(image.size) <= 1568 and has_caption(image)
    last_line = image.getchannel("G").crop((0, 32, *image.size)).point(lambda green: 255 * (green < 50)).getbbox()
    assert last_line[2] == image.width and last_line[2] - last_line[0] > 400


def test_a_scan_of_several_pages_says_that_it_shows_only_the_first():
    page = Image.new("1", (900, 1200), 1)
    assert not has_caption(scaled(saved(page, "TIFF", compression="group4")))
    assert has_caption(scaled(saved(page, "TIFF", save_all=True, append_images=[page])))


def test_a_bad_checksum_on_an_optional_chunk_is_forgiven_and_missing_pixels_are_not():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", "camera")
    assert scaled(picture(pnginfo=notes).replace(b"camera", b"CAMERA")).size == (40, 20)
    with pytest.raises(OSError, match="truncated"):
        scaled(saved(Image.effect_noise((100, 100), 50))[:3000])
