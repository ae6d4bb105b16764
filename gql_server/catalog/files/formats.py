"""Reads each format. Only the child process imports this, and it imports only the library that its file needs."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice

from gql_server.catalog.files.media_types import CSV, DOCX, HTML, MARKDOWN, PDF, TSV

# How Office begins both an encrypted file and one in its format of before 2007.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_ENCRYPTED = "The file is encrypted. Save a copy without a password."
_NOT_CONTENT = ("head", "title", "script", "style", "noscript", "template", "nav", "svg", "iframe")
_LARGEST_PNG_BYTES = 1024 * 1024


class Refused(Exception):
    def __init__(self, message: str, *, lasting: bool = True) -> None:
        super().__init__(message)
        self.lasting = lasting


def extract_text(content: bytes, media_type: str) -> tuple[str, str]:
    """The title, which may be empty, and the text."""
    if media_type == PDF:
        title, text = _from_pdf(content)
    elif media_type == DOCX:
        title, text = _from_docx(content)
    elif media_type == HTML:
        title, text = _from_html(content)
    elif media_type in (CSV, TSV):
        title, text = "", _from_csv(_decoded(content))
    else:
        title, text = "", _decoded(content)
    if not text.strip():
        raise Refused("The file holds no text.")
    if not title and media_type in (DOCX, HTML, MARKDOWN) and (heading := re.match(r"\s*# +(.+)", text)):
        title = heading[1]
    return title, text


def _decoded(content: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if "\x00" not in (text := io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()):
            return text
    raise Refused("The file is not text in UTF-8. Save it with that encoding.")


def _from_pdf(content: bytes) -> tuple[str, str]:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise Refused(_ENCRYPTED) from None
        raise
    pages = []
    for page in document:
        # PDFium marks a hyphen at the end of a line, and has already joined the two lines.
        pages.append(re.sub("[\x02\ufffe\f\r]", "", page.get_textpage().get_text_bounded()))
        page.close()
    if not any(map(str.strip, pages)):
        raise Refused("The PDF holds no text, so it is probably scanned. Run it through OCR first.")
    return document.get_metadata_value("Title"), "".join(f"{page}\n\f" for page in pages)


def _from_docx(content: bytes) -> tuple[str, str]:
    import mammoth

    if content.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in content:
            raise Refused(_ENCRYPTED)
        raise Refused("The file is in Word's old .doc format. Save it as DOCX.")
    converted = mammoth.convert_to_html(
        io.BytesIO(content),
        style_map="p[style-name='Title'] => h1:fresh",
        convert_image=mammoth.images.img_element(lambda _: {}),
    )
    return _from_html(converted.value)


def _from_html(markup: bytes | str) -> tuple[str, str]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(markup, "lxml")
    title = page.head.title.get_text() if page.head and page.head.title else ""
    for element in page.find_all(_NOT_CONTENT):
        element.extract()
    converter = MarkdownConverter(
        heading_style="ATX", strip=["img"], table_infer_header=True, escape_underscores=False, escape_asterisks=False
    )
    return title, converter.convert_soup(page).strip()


def _from_csv(text: str) -> str:
    """As a Markdown table, so that each passage gets the header."""
    csv.field_size_limit(len(text) + 1)
    if stated := re.match(r"sep=(.)\n", text):
        delimiter, text = stated[1], text[stated.end() :]
    else:
        delimiter = max("\t;,|", key=lambda candidate: _rows_of_equal_width(text, candidate))
    cells = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in cells if "".join(row).strip()]
    # Lines with one cell above the header are a title, and stay as text.
    header = next((number for number, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    titles, table = rows[:header], rows[header:]
    if table:
        table.insert(1, ["---"] * len(table[0]))
    return "".join(f"{''.join(row)}\n\n" for row in titles) + "".join(f"| {' | '.join(row)} |\n" for row in table)


def _rows_of_equal_width(text: str, delimiter: str) -> int:
    """How well a delimiter fits. `csv.Sniffer` gives up on a title above the header, or on a cell of two lines."""
    rows = islice(csv.reader(io.StringIO(text), delimiter=delimiter), 100)
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def scale_image(content: bytes, longest_side: int) -> tuple[str, bytes]:
    """The media type and bytes of the first frame: upright, no larger than asked, and without its metadata."""
    from PIL import Image, ImageOps

    try:
        opened = Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "GIF", "WEBP"])
    except Image.DecompressionBombError:
        raise Refused("The image has too many pixels to be read. Scale it down.") from None
    is_photo = opened.format in ("JPEG", "MPO")
    opened.draft(None, (longest_side, longest_side))
    image = ImageOps.exif_transpose(opened).convert("RGBA")
    image.thumbnail((longest_side, longest_side))
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    # PNG keeps the text of a screenshot sharp.
    if not is_photo:
        flat.save(png := io.BytesIO(), "PNG")
        if png.tell() <= _LARGEST_PNG_BYTES:
            return "image/png", png.getvalue()
    flat.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return "image/jpeg", jpeg.getvalue()
