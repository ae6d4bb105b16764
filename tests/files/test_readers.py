"""Each format reads as its author sees it, or a warning says what is missing."""

import io
import json
from email.message import EmailMessage

import docx
import openpyxl
import pptx
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from fpdf import FPDF
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from gql_server.catalog.files.formats import extract_text
from gql_server.catalog.files.media_types import media_type_of
from gql_server.catalog.files.readers.reading import Reading, Refused
from gql_server.catalog.knowledge.cutting import cut_passages
from tests.support.files import pdf, picture

HIDDEN = ["Its hidden text was left out."]
PLANS = "| Plan | Seats | Price |\n| --- | --- | --- |\n| Team | 5 | 40 |\n| Team | 20 | 120 |"
PLAN_ROWS = [["Plan", "Seats", "Price"], ["Team", "5", "40"], ["", "20", "120"]]


def read(name, content):
    if not isinstance(content, bytes):
        content.save(saved := io.BytesIO())
        content = saved.getvalue()
    return extract_text(content, media_type_of(name))


def fill_with_plans(table):
    for row, cells in enumerate(PLAN_ROWS):
        for column, text in enumerate(cells):
            table.cell(row, column).text = text
    table.cell(1, 0).merge(table.cell(2, 0))


def test_a_web_page_keeps_its_columns_and_superscripts_and_hides_what_a_browser_hides():
    page = b"""<style>.staff, #draft { display: none } @media print { .screen { display: none } }</style>
        <table><tr><th>Plan<th>Seats<th>Price<tr><td rowspan="2">Team<td>5<td>40<tr><td>20<td>120
        <tr><td>A|B<td>1<td>$99<sup>1</sup><tr><td colspan="2">Other<td>ask</table>
        <p class="screen">10<sup>-6</sup> of H<sub>2</sub>O on the 1<sup>st</sup>, 101<sub>2</sub>, 2<sup>3</sup>4</p>
        <p hidden>Go to 60%.</p><p style="DISPLAY:none">Or 70%.</p><p class="a staff">80%</p><p id="draft">90%</p>
        <p><input type="checkbox" checked>Flood<br><input type="checkbox">Theft</p>"""
    rest = "| A\\|B | 1 | $99^1 |\n| Other | Other | ask |\n\n10^-6 of H2O on the 1st, 101_2, 2^(3)4\n\n"
    assert read("a.html", page) == Reading(f"{PLANS}\n{rest}☒ Flood  \n☐ Theft", warnings=HIDDEN)


def test_a_table_inside_a_table_that_lays_out_the_page_keeps_its_columns():
    plans = "<table><tr><td>Plan<td>Seats<td>Price<tr><td rowspan=0>Team<td>5<td>40<tr><td>20<td>120</table>"
    assert read("a.html", f"<table><tr><td>Our plans<td>{plans}</table>".encode()).text == f"Our plans\n\n{PLANS}"


def test_word_reads_as_word_shows_it():
    document = docx.Document()
    fill_with_plans(document.add_table(3, 3))
    rated = document.add_paragraph("Rated for 10")
    rated.add_run("6").font.superscript = True
    rated.add_run(" cycles, or 10")
    for piece in "-3":
        rated.add_run(piece).font.superscript = True
    document.add_paragraph("We charge ")._p.append(
        parse_xml(f"<m:oMath {nsdecls('m')}><m:r><m:t>fee=0.035</m:t></m:r></m:oMath>")
    )
    for clause in ("Scope", "Payment", "Notice"):
        document.add_paragraph(clause, "List Number")
        document.add_paragraph("Its terms.")
    box = "<w:sdtPr><w14:checkbox/></w:sdtPr><w:sdtContent><w:r><w:t>☒ Flood</w:t></w:r></w:sdtContent>"
    document.add_paragraph()._p.append(parse_xml(f"<w:sdt {nsdecls('w', 'w14')}>{box}</w:sdt>"))
    discounts = document.add_paragraph("Discounts are ")
    discounts.add_run("15%").font.strike = True
    discounts.add_run(" 10%.")
    discounts.add_run(" Go to 60% if pressed.").font.hidden = True
    document.styles.add_style("Internal", WD_STYLE_TYPE.PARAGRAPH).font.hidden = True
    document.styles.add_style("Aside", WD_STYLE_TYPE.PARAGRAPH).base_style = document.styles["Internal"]
    document.add_paragraph("Or to 70%.", "Aside")
    document.add_picture(io.BytesIO(picture()))
    document.sections[0].footer.paragraphs[0].text = "Hotline 555-0142"
    reading = read("terms.docx", document)
    assert reading.text.split("\n\n") == [
        PLANS,
        "Rated for 10^6 cycles, or 10^-3",
        "We charge $fee=0.035$",
        *("1. Scope", "Its terms.", "2. Payment", "Its terms.", "3. Notice", "Its terms."),
        "☒ Flood",
        "Discounts are ~~15%~~ 10%.",
        "Hotline 555-0142",
    ]
    assert reading.warnings == [*HIDDEN, "Its pictures were not read."]


def test_clauses_that_their_styles_number_keep_their_levels():
    document = docx.Document()
    levels = "".join(
        f'<w:lvl w:ilvl="{level}"><w:start w:val="1"/><w:numFmt w:val="decimal"/><w:lvlText w:val="{text}"/></w:lvl>'
        for level, text in enumerate(["%1.", "%1.%2"])
    )
    numbering = document.part.numbering_part.element
    numbering.insert(0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{levels}</w:abstractNum>'))
    list_id = numbering.add_num(90).numId
    for level in (0, 1):
        numbered = document.styles[f"Heading {level + 1}"].element.pPr.get_or_add_numPr()
        numbered.get_or_add_ilvl().val, numbered.get_or_add_numId().val = level, list_id
    for text, level in [("Scope", 1), ("Goods", 2), ("Work", 2), ("Payment", 1)]:
        document.add_heading(text, level)
    assert read("a.docx", document).text == "# 1. Scope\n\n## 1.1 Goods\n\n## 1.2 Work\n\n# 2. Payment"


def test_a_workbook_shows_values_as_formatted_and_names_what_it_leaves_out():
    book = openpyxl.Workbook()
    sheet = book.active
    power = CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6"))
    for row in [["Prices"], [], *PLAN_ROWS, ["Zoë", power, 0.25], ["Secret", 1, 2], ["Sum", None, "=C4+C5"]]:
        sheet.append(row)
    sheet.merge_cells("A4:A5")
    sheet["C6"].number_format = "0%"
    sheet.row_dimensions[7].hidden = True
    book.create_sheet("Margins").append(["Margin", "60%"])
    book["Margins"].sheet_state = "hidden"
    reading = read("prices.xlsx", book)
    assert reading.text == f"Prices\n\n{PLANS}\n| Zoë | 10^6 | 25% |\n| Sum |  |  |"
    hidden, formulas = reading.warnings
    assert "hidden sheets, rows and columns" in hidden and "no stored result" in formulas


def test_slides_read_as_the_audience_sees_them():
    deck = pptx.Presentation()
    shown, hidden = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(2))
    shown.shapes.title.text, hidden.shapes.title.text = "Refunds of $99", "Margins"
    mark = shown.shapes.title.text_frame.paragraphs[0].add_run()
    mark.text = "1"
    mark.font._element.set("baseline", "30000")
    fill_with_plans(shown.shapes.add_table(3, 3, 0, 2_000_000, 5_000_000, 1_000_000).table)
    aside = shown.shapes.add_textbox(0, 0, 1, 1)
    aside.text = "Or 70%."
    aside._element.nvSpPr.cNvPr.set("hidden", "1")
    shown.notes_slide.notes_text_frame.text = "Go to 60% if pressed."
    hidden._element.set("show", "0")
    warnings = [*HIDDEN, "Its hidden slides were left out.", "Its speaker notes were left out."]
    assert read("deck.pptx", deck) == Reading(f"## Refunds of $99^1\n\n{PLANS}", warnings=warnings)


def test_rtf_keeps_letters_and_superscripts_and_hides_hidden_text():
    content = rb"""{\rtf1\ansi\ansicpg1252{\fonttbl{\f0 Arial;}}{\footer Hotline}
\f0 Zo\'eb pays \u8364? for 10{\super 6} or 10\super 7\nosupersub  cycles.{\v  Go to 60%.}\v  Or 70%.\v0
{\deleted Not yet.} Done.\par}"""
    warnings = ["Its headers and footers were not read.", *HIDDEN]
    assert read("a.doc", content) == read("a.rtf", content)
    assert read("a.rtf", content) == Reading("Zoë pays € for 10^6 or 10^7 cycles. Done.", warnings=warnings)


def test_an_email_has_its_headers_and_body_and_names_its_attachments():
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "Zoë <zoe@example.com>", "Größe M"
    mail.set_content("It costs 5 €.", charset="cp1252", cte="quoted-printable")
    headers = "From: Zoë <zoe@example.com>\nSubject: Größe M\n\n"
    assert read("a.eml", bytes(mail)) == Reading(f"{headers}It costs 5 €.\n", "Größe M")
    mail.add_alternative("<p>It costs 5 €<sup>1</sup>.</p>", subtype="html")
    mail.add_attachment(b"%PDF", "application", "pdf", filename="terms.pdf")
    warnings = ['Its attachments were not read: "terms.pdf".']
    assert read("a.eml", bytes(mail)) == Reading(f"{headers}It costs 5 €^1.", "Größe M", warnings)


def blank_pdf():
    document = FPDF()
    document.set_font("helvetica")
    document.add_page()
    return document


def test_a_table_in_a_pdf_keeps_its_columns_and_the_page_its_other_words():
    document = blank_pdf()
    document.multi_cell(0, 6, "For a fault, quote the code E-\n4711 to the work-\nshop.", new_x="LMARGIN")
    rows = [["Plan", "Phone", "Repairs", "Loan"], ["Basic", "", "yes", ""], ["Plus", "yes", "", ""]]
    rows.append(["Pro", "", "", "yes"])
    with document.table(rows):
        pass
    document.text(100, 285, "Page 1 of 1")
    reading = read("plans.pdf", bytes(document.output()))
    assert "|Plan|Phone|Repairs|Loan|\n|---|---|---|---|\n|Basic||yes||\n|Plus|yes|||\n|Pro|||yes|" in reading.text
    assert "E-4711 to the workshop." in reading.text and "Page 1 of 1" in reading.text
    assert not reading.warnings


def test_a_table_with_merged_cells_in_a_pdf_is_named_as_doubtful():
    with (document := blank_pdf()).table([*PLAN_ROWS, ["Solo", "1", "9"]]):
        pass
    warnings = read("a.pdf", bytes(document.output())).warnings
    assert warnings == ["A table on page 1 may have cells in the wrong row or column."]


def test_a_pdf_keeps_the_hyphen_of_a_name_and_its_superscripts():
    assert read("a.pdf", pdf("Quote E-\n4711 to the work-\nshop.")).text == "Quote E-4711 to the workshop.\n\f"
    document = blank_pdf()
    document.write_html("<p>It is rated for 10<sup>6</sup> cycles, at $99<sup>1</sup>.</p><p>10<sup>-3</sup></p>")
    document.text(-200, 100, "Off the page")
    assert read("a.pdf", bytes(document.output())).text.split() == [
        "It",
        "is",
        "rated",
        "for",
        "10^6",
        "cycles,",
        "at",
        "$99^1.",
        "10^-3",
    ]


def test_a_filled_form_has_its_values():
    widget = b"/Type/Annot/Subtype/Widget/Rect[100 700 200 720]/P 3 0 R"
    objects = [
        b"/Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R 5 0 R 6 0 R 7 0 R]>>",
        b"/Type/Pages/Kids[3 0 R]/Count 1",
        b"/Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Annots[4 0 R 5 0 R 6 0 R 7 0 R]",
        widget + b"/FT/Tx/T(f1)/TU(Amount)/V(4711)",
        widget + b"/FT/Btn/T(Flood)/V/Yes/AS/Yes/AP<</N<</Yes<<>>>>>>",
        widget + b"/FT/Btn/T(Theft)/V/Off/AS/Off/AP<</N<</Yes<<>>>>>>",
        widget + b"/FT/Tx/T(Score)/V(60)/F 2",
    ]
    content, index = b"%PDF-1.7\n", b"xref\n0 8\n0000000000 65535 f \n"
    for number, entries in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n<<%b>>\nendobj\n" % (number, entries)
    content += index + b"trailer\n<</Size 8/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF" % len(content)
    assert read("form.pdf", content) == Reading("\nAmount: 4711\n☒ Flood\n☐ Theft\n\f")


def test_scanned_pages_are_named_even_if_the_scanner_stamped_them():
    document = blank_pdf()
    document.cell(text="The terms follow.")
    for stamp in ("Scanned with CamScanner", ""):
        document.add_page()
        document.image(picture((400, 300)))
        document.cell(9, text=stamp)
    document.add_page()
    [warning] = read("scan.pdf", bytes(document.output())).warnings
    assert warning.startswith("No text could be read from pages 2-3, which may be scanned.")


@pytest.mark.parametrize("title", ["untitled", "Microsoft Word - Document1", "Document 2", "terms_v3.docx"])
def test_a_title_that_a_program_made_up_is_not_used(title):
    assert read("a.pdf", pdf("Text", title=title)).title == ""
    assert read("a.pdf", pdf("Text", title="Documents to bring")).title == "Documents to bring"


@pytest.mark.slow
async def test_what_a_browser_printed_keeps_the_order_of_arabic_and_its_superscripts():
    from playwright.async_api import async_playwright

    from tests.support.programs import chromium

    sentence = "يمكن إرجاع المنتج خلال ثلاثين يوما من تاريخ الشراء"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium())
        page = await browser.new_page()
        await page.set_content(f'<p dir="rtl">{sentence}</p><p>It lasts 10<sup>6</sup> cycles.</p>')
        printed = await page.pdf()
        await browser.close()
    first, second = read("a.pdf", printed).text.strip().split("\n\n")
    assert first == sentence and second.endswith("It lasts 10^6 cycles.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_reads_the_same_in_each_encoding_that_windows_saves(encoding):
    prices = "Name;City;Price\r\nZoë Müller;Zürich;12,50 €\r\nRené;Besançon;3,20 €\r\n"
    reading = read("a.csv", prices.encode(encoding))
    assert reading.text.splitlines()[2:] == ["| Zoë Müller | Zürich | 12,50 € |", "| René | Besançon | 3,20 € |"]
    assert ["taken to be" in warning for warning in reading.warnings] == [True] * (encoding == "cp1252")
    sentence = "Zoë\u2019s price is 5 € in Besançon, señor"
    assert read("a.txt", sentence.encode(encoding)).text == sentence
    assert read("a.html", f"<p>{sentence}</p>".encode(encoding)).text == sentence


def test_a_page_that_claims_latin_1_reads_as_in_a_browser():
    sentence = "Zoë\u2019s “price” is 5 €"
    assert read("a.html", f'<meta charset="iso-8859-1"><p>{sentence}</p>'.encode("cp1252")).text == sentence


@pytest.mark.parametrize("text", ["x" * 300_000 + "é", "\x1b[2KERROR\x1b(B café\n" * 3, "1+1 ~{ab~}"], ids=len)
def test_any_utf_8_is_read_whatever_its_name(text):
    assert read("app.log", text.encode()) == Reading(text)
    assert read("app.log", f"{text}\0".encode()).text == text


@pytest.mark.parametrize(
    ("content", "table"),
    [
        ("Question\nHow do I pay, and when?\nWhere", "| Question |\n| --- |\n| How do I pay, and when? |\n| Where |"),
        ('Pipe,Price\n5" long,9,net', '| Pipe | Price |  |\n| --- | --- | --- |\n| 5" long | 9 | net |'),
        (",Price\nM,9", "|  | Price |\n| --- | --- |\n| M | 9 |"),
        ("From,Ada\n\nA,B,C\n1,2,3", "From Ada\n\n| A | B | C |\n| --- | --- | --- |\n| 1 | 2 | 3 |"),
        ("Bike,,Net\nName,Size,Price\nA,M,9", "| Bike Name | Size | Net Price |\n| --- | --- | --- |\n| A | M | 9 |"),
    ],
)
def test_a_csv_gets_the_header_that_its_author_meant(content, table):
    assert read("a.csv", content.encode()).text == f"{table}\n"


@pytest.mark.parametrize("rest", ["L,12\n", 'L,"12"\n'])
def test_a_quote_that_is_not_closed_is_refused_by_its_line(rest):
    with pytest.raises(Refused, match="quote on line 2"):
        read("a.csv", f'Plan,Price\n"M,9\n{rest}'.encode())


def test_json_is_stored_with_its_letters():
    value = {"name": "Zoë 🚲", "path": "C:\\users", "price": 1.5}
    assert read("a.json", json.dumps(value).encode()).text == json.dumps(value, ensure_ascii=False)


@pytest.mark.parametrize("name", ["a.html", "a.xlsx", "a.pdf"])
def test_each_passage_of_a_long_table_has_its_header(name):
    rows = [["Plan", "Seats", "Price"], *(["Team " + "of riders " * 3, str(seats), "40"] for seats in range(30))]
    if name == "a.html":
        content = ("<table>" + "".join("<tr><td>" + "<td>".join(row) for row in rows)).encode()
    elif name == "a.xlsx":
        content = openpyxl.Workbook()
        for row in rows:
            content.active.append(row)
    else:
        with (document := blank_pdf()).table(rows, line_height=6, col_widths=(4, 1, 1)):
            pass
        content = bytes(document.output())
    _, *later = cut_passages(read(name, content).text)
    assert later and all(cut.table_header.replace(" ", "").startswith("|Plan|Seats|Price|") for cut in later)
