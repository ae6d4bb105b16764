import asyncio
import io
import os
import sys
import zipfile

import pytest
from PIL import Image

from gql_server.base.config import MIB, Config
from gql_server.catalog.files import media_types
from gql_server.catalog.files.converting import Converter, UnreadableFile
from gql_server.catalog.files.formats import extract_text
from gql_server.catalog.files.readers.images import scale_image
from gql_server.catalog.files.readers.reading import Reading
from gql_server.testing.waiting import eventually
from tests.support.files import pdf, picture, word

TABLE = "| Plan | Price |\n| --- | --- |\n| Größe M | 9 |"


@pytest.mark.parametrize(
    "content",
    [
        "Plan,Price\nGröße M,9",
        "\ufeffPlan;Price\r\n\r\n;\r\nGröße M;9\r\n",
        'sep=;\r\n"Plan";"Price"\r\n"Größe\r\nM";9\r\n',
        "Plan\tPrice\rGröße M\t9\r",
        "Prices\n\nPlan;Price\nGröße M;9\n",
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(content):
    assert extract_text(content.encode(), media_types.CSV).text.removeprefix("Prices\n\n") == TABLE + "\n"


def test_html_and_word_keep_headings_and_tables_and_no_code():
    page = """<head><meta charset="windows-1252"><title>Help</title><style>p { color: red }</style></head>
        <nav>Home</nav><h1>Plans</h1><script>track()</script><p>Pick one_of these.<img src="data:,x"></p>
        <table><tr><td>Plan<td>Price<tr><td>Größe M<td>9</table>"""
    text = f"# Plans\n\nPick one_of these.\n\n{TABLE}"
    assert extract_text(page.encode("cp1252"), media_types.HTML) == Reading(text, "Help")
    document = word("Plans", "Pick one_of these.", [["Plan", "Price"], ["Größe M", "9"]])
    assert extract_text(document, media_types.DOCX) == Reading(text, "Plans")


def test_images_come_out_upright_small_and_bare():
    exif = Image.Exif()
    exif[0x0112] = 6  # taken with the camera on its side
    media_type, scaled = scale_image(picture((400, 200), "JPEG", exif=exif), 100)
    image = Image.open(io.BytesIO(scaled))
    assert (media_type, image.size, dict(image.getexif())) == ("image/jpeg", (50, 100), {})
    media_type, scaled = scale_image(picture((40, 20), "WEBP", "RGBA", lossless=True), 100)
    image = Image.open(io.BytesIO(scaled))
    assert (media_type, image.size, image.getpixel((0, 0))) == ("image/png", (40, 20), (255, 255, 255))


async def test_a_stored_file_is_converted_once_and_its_error_says_which(start_backend, monkeypatch):
    files = (await start_backend({"limits": {"document_bytes": 100}})).files

    async def save(name, content):
        return await files.save("acme", "ada", name, None, io.BytesIO(content))

    manual = await save("a.pdf", pdf("One.", "Two.", title="Manual"))
    text = await files.text(manual)
    assert (text.title, text.text) == ("Manual", "One.\n\fTwo.\n\f")
    scaled = await files.image(await save("a.png", picture((3136, 100))))
    assert Image.open(io.BytesIO(scaled.content)).size == (1568, 50)
    for name, content, cause in [
        ("a.txt", b"x" * 101, "limits.document_bytes"),
        ("a.txt", picture(), "not text"),
        ("a.zip", word("A", "B", [["C"]]), "not text, and its name does not end in .pdf, .docx, .xlsx"),
        ("a.png", picture(), "OCR"),
        ("a.docx", b"PK", "corrupt"),
        ("a.pdf", pdf("One.")[:200], "corrupt"),
        ("a.pdf", pdf(picture()), "scanned"),
        ("a.pdf", pdf("One.", password="open"), "encrypted"),
    ]:
        file = await save(name, content)
        with pytest.raises(UnreadableFile, match=cause):
            await files.text(file)

    monkeypatch.delattr(Converter, "convert")
    assert await files.text(manual) == text
    with pytest.raises(UnreadableFile, match="encrypted"):
        await files.text(file)


async def test_time_and_memory_are_capped(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", b"<a>" + (b"<b>" + b"x" * 1000 + b"</b>") * 100_000 + b"</a>")
    for key, value in [("extraction_memory_bytes", 128 * MIB), ("extraction_seconds", 0.2)]:
        converter = Converter(Config.model_validate({"uploads": {key: value}}))
        with (tmp_path / "large.docx").open("rb") as content, pytest.raises(UnreadableFile, match=f"uploads.{key}"):
            await converter.convert("text", media_types.DOCX, content)


async def test_a_file_that_passed_a_cap_is_read_again_only_under_other_caps(start_backend, monkeypatch):
    for caps in [{"uploads": {"extraction_seconds": 0.001}}, {"limits": {"document_bytes": 5}}]:
        files = (await start_backend(caps)).files
        file = await files.save("acme", "ada", "a.txt", None, io.BytesIO(b"Long enough."))
        with pytest.raises(UnreadableFile, match=r"extraction_seconds|document_bytes") as first:
            await files.text(file)
        with monkeypatch.context() as patch, pytest.raises(UnreadableFile) as second:
            patch.delattr(Converter, "convert")
            await files.text(file)
        assert second.value.message == first.value.message
        assert (await (await start_backend({})).files.text(file)).text == "Long enough."


async def test_one_owners_files_leave_a_reader_for_the_others(start_backend, monkeypatch):
    files = (await start_backend({})).files
    begun, go_on, start_process = [], asyncio.Event(), asyncio.create_subprocess_exec

    async def start_slowly(*args, stdin, **options):
        if os.pread(stdin.fileno(), 4, 0) == b"slow":
            begun.append(stdin)
            await go_on.wait()
        return await start_process(*args, stdin=stdin, **options)

    monkeypatch.setattr(asyncio, "create_subprocess_exec", start_slowly)
    slow = [await files.save("acme", "ada", "a.txt", None, io.BytesIO(b"slow")) for _ in range(2)]
    reading = asyncio.gather(*map(files.text, slow * 2))
    await eventually(lambda: begun)
    quick = await files.save("acme", "bob", "b.txt", None, io.BytesIO(b"quick"))
    async with asyncio.timeout(30):
        assert (await files.text(quick)).text == "quick"
    assert len(begun) == 1
    go_on.set()
    assert [each.text for each in await reading] == ["slow"] * 4
    assert len(begun) == 2


async def test_images_and_text_need_no_extra(monkeypatch, tmp_path):
    for module in ("pypdfium2", "pdf_inspector", "anydoc", "markdownify", "bs4", "lxml"):
        (tmp_path / f"{module}.py").write_text("raise ModuleNotFoundError")
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    async def convert(form, name, content):
        (tmp_path / name).write_bytes(content)
        with (tmp_path / name).open("rb") as file:
            return await Converter(Config()).convert(form, media_types.media_type_of(name), file)

    assert (await convert("image", "a.png", picture())).media_type == "image/png"
    assert (await convert("text", "a.csv", "Plan,Price\nGröße M,9".encode())).text == f"{TABLE}\n"
    with pytest.raises(UnreadableFile, match='needs the extra "documents"'):
        await convert("text", "a.pdf", pdf("One."))
