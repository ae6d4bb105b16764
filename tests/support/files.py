"""Uploads, and small files of each format, written by libraries other than those that read them."""

import io


async def post_file(client, name, content, media_type=None, **params):
    return await client.http.post("/files", files={"file": (name, content, media_type)}, params=params)


async def upload_file(client, name, content, media_type=None, **params):
    """The new file's id."""
    response = await post_file(client, name, content, media_type, **params)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def pdf(*pages, title=None, password=None):
    """A page is text, or the bytes of an image."""
    from fpdf import FPDF

    document = FPDF()
    document.set_font("helvetica")
    if title:
        document.set_title(title)
    if password:
        document.set_encryption(owner_password=password, user_password=password)
    for page in pages:
        document.add_page()
        if isinstance(page, bytes):
            document.image(page)
        else:
            document.multi_cell(0, text=page)
    return bytes(document.output())


def word(heading, paragraph, rows):
    import docx

    document = docx.Document()
    document.add_heading(heading)
    document.add_paragraph(paragraph)
    table = document.add_table(0, len(rows[0]))
    for row in rows:
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = text
    document.save(saved := io.BytesIO())
    return saved.getvalue()


def picture(size=(40, 20), format="PNG", mode="RGB", **options):
    from PIL import Image

    Image.new(mode, size).save(saved := io.BytesIO(), format, **options)
    return saved.getvalue()
