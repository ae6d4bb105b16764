"""Small things that change what a document says: symbols, icons, inner tables, comments."""

import datetime

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.comments import Comment
from openpyxl.styles import Font
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from gql_server.catalog.files.readers.markdown import LEVEL, RAISED
from gql_server.catalog.files.readers.pdf import _page_text
from gql_server.catalog.files.readers.reading import Reading
from tests.files.test_readers import HIDDEN, blank_pdf, read

COMMENTS = ["Its comments were left out."]
NESTED = "| Plan | Seats | Price |\n| --- | --- | --- |\n| Team | (EU; 50) (US; 70) | 40 |"


def test_word_keeps_its_symbols_and_the_hyphens_that_do_not_break():
    document = docx.Document()
    pieces = """<w:t>10</w:t><w:noBreakHyphen/><w:t>20</w:t><w:sym w:font="Symbol" w:char="F06D"/><w:t>m</w:t>
        <w:sym w:font="Wingdings" w:char="F0FC"/><w:sym w:font="Wingdings 2" w:char="004F"/>"""
    document.add_paragraph()._p.append(parse_xml(f"<w:r {nsdecls('w')}>{pieces}</w:r>"))
    document.add_paragraph().add_run("£ 5 W").font.name = "Symbol"
    assert read("a.docx", document) == Reading("10-20μm✓✗\n\n≤ 5 Ω")
    document.add_paragraph().add_run("!").font.name = "Wingdings"
    assert read("a.docx", document).warnings == ["Some symbols could not be read, and are shown as \ufffd."]


def test_a_table_keeps_its_columns_when_a_cell_holds_another():
    document = docx.Document()
    outer = document.add_table(2, 3)
    for place, text in enumerate(["Plan", "Seats", "Price", "Team", "", "40"]):
        outer.cell(*divmod(place, 3)).text = text
    inner = outer.cell(1, 1).add_table(2, 2)
    for place, text in enumerate(["EU", "50", "US", "70"]):
        inner.cell(*divmod(place, 2)).text = text
    assert read("a.docx", document).text == NESTED
    seats = "<table><tr><td>EU<td>50<tr><td>US<td>70</table>"
    page = f"<table><tr><th>Plan<th>Seats<th>Price<tr><td>Team<td>{seats}<td>40</table>"
    assert read("a.html", page.encode()).text == NESTED


def test_the_icons_of_a_table_are_read_by_their_labels_or_named_as_lost():
    page = """<table><tr><th>Feature<th>Free<th>Team<tr><td>SSO<td><img alt="No"><td><i aria-label="Yes"></i>
        <tr><td>Audit<td><img hidden alt="Soon"><td><svg><title>Included</title></svg>"""
    rows = "| Feature | Free | Team |\n| --- | --- | --- |\n| SSO | No | Yes |\n| Audit |  | Included |"
    assert read("a.html", page.encode()) == Reading(rows)
    [warning] = read("a.html", f'{page}<tr><td>API<td><td><i class="tick"></i>'.encode()).warnings
    assert "only a picture or an icon" in warning


def test_blocks_of_a_web_page_do_not_run_together():
    page = b"<details><summary>Seats</summary>5</details><select><option>10<option>20</select><footer>30</footer>"
    assert read("a.html", page).text.split() == ["Seats", "5", "10", "20", "30"]


def test_comments_are_left_out_and_named():
    document = docx.Document()
    document.add_comment(document.add_paragraph("Ten percent.").runs, "Go to 60%.")
    assert read("a.docx", document) == Reading("Ten percent.", warnings=COMMENTS)
    book = openpyxl.Workbook()
    book.active["A1"] = "Ten percent."
    book.active["A1"].comment = Comment("Go to 60%.", "Sales")
    reading = read("a.xlsx", book)
    assert "60" not in reading.text and reading.warnings == COMMENTS
    assert read("a.rtf", rb"{\rtf1 Ten percent.{\*\annotation Go to 60%.}}") == Reading("Ten percent.", "", COMMENTS)
    printed = blank_pdf()
    printed.cell(text="Ten percent.", link="https://example.com")
    assert not read("a.pdf", bytes(printed.output())).warnings
    printed = blank_pdf()
    printed.cell(text="Ten percent.")
    printed.text_annotation(50, 50, "Go to 60%.")
    warnings = ["The comments and typed notes on page 1 were left out."]
    assert read("a.pdf", bytes(printed.output())) == Reading("Ten percent.\n\f", warnings=warnings)


def test_markdown_loses_its_comments_but_not_those_in_code():
    code = "Write `<!-- a -->`.\n\n```html\n<!-- b -->\n```\n"
    assert read("a.md", b"Type <!-- to begin one.") == Reading("Type <!-- to begin one.")
    assert read("a.md", code.encode()) == Reading(code)
    assert read("a.md", f"{code}Ten<!-- Go to\n\n`60%`. -->.".encode()) == Reading(f"{code}Ten.", warnings=COMMENTS)


@pytest.mark.parametrize(("font", "named"), [(Font(strike=True), "struck through"), (Font("Wingdings"), "symbol font")])
def test_a_workbook_names_the_fonts_that_change_what_a_cell_says(font, named):
    book = openpyxl.Workbook()
    book.active.append(["Team", datetime.date(2027, 1, 1)])
    book.active["B1"].font = font
    [warning] = read("a.xlsx", book).warnings
    assert named in warning


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        ("Solo", "General", "~~Solo~~"),
        (-49.5, "General", "~~-49.5~~"),
        (0.25, "0%", "~~25%~~"),
        (1200, "#,##0.00 [$€-407]", "~~1,200.00 €~~"),
        (-4, "0.00;[Red](0.00)", "~~(4.00)~~"),
    ],
)
def test_a_cell_that_is_struck_through_reads_so(value, code, shown):
    book = openpyxl.Workbook()
    book.active.append([value, CellRichText(TextBlock(InlineFont(strike=True), "99"), " 79")])
    book.active["A1"].font, book.active["A1"].number_format = Font(strike=True), code
    assert read("a.xlsx", book) == Reading(f"| {shown} | ~~99~~ 79 |\n| --- | --- |")


def test_a_slide_shows_its_charts_as_formatted_and_nothing_beyond_its_edge():
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    churn = CategoryChartData(number_format="0%")
    churn.categories = [datetime.date(2027, 1, 1)]
    churn.add_series("Churn", [0.07])
    shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 100, 100, churn)
    for left, text in [(-50, "Half in \uf0fc"), (-200, "Go to 60%."), (deck.slide_width + 1, "Or 70%.")]:
        box = shapes.add_textbox(left, 200, 100, 100)
        box.text = text
        font = box.text_frame.paragraphs[0].runs[0].font._element
        font.append(font.makeelement(font.tag.replace("rPr", "sym"), typeface="Wingdings"))
    reading = read("a.pptx", deck)
    assert reading.text.endswith("| 2027-01-01 | 7% |\n\nHalf in ✓") and reading.warnings == HIDDEN


def test_a_superscript_that_the_layout_of_a_pdf_dropped_is_put_back():
    lines = f"Rated 10{RAISED}6{LEVEL} cycles, was $99.\nPlan Seats\nTeam 10"
    table = "|Plan|Seats|\n|---|---|\n|Team|10|"
    text, _ = _page_text(lines, f"Rated 10 cycles, was <s>$99</s>.\n\n{table}")
    assert text == f"Rated 10^6 cycles, was ~~$99~~.\n\n{table}"


def test_a_table_that_the_layout_of_a_pdf_tore_in_two_is_read_by_its_lines():
    lines = "Plan Price Uptime\nSolo 9.50 99%\nTeam 40.50 99.9%\nFirm 90.50 99.95%"
    torn = "|Price|Uptime|\n|---|---|\n|9.50|99%|\n|40.50|99.9%|\n|90.50|99.95%|\n\nPlan Solo Team Firm"
    assert _page_text(lines, torn) == (lines, "A table on {} may have cells in the wrong row or column.")


def test_a_log_loses_its_colours():
    assert read("app.log", "\x1b[1;31mERROR\x1b[0m café\n".encode() * 3) == Reading("ERROR café\n" * 3)
