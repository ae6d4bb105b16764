"""Writes help/returns.pdf, which stands in for the documents that a company already has."""

from pathlib import Path

from fpdf import FPDF

PAGES = [
    "Returns\n\nYou may send back any unused part within 30 days of its delivery. We pay for the postage.",
    "Refunds\n\nA refund goes to the card that paid for the order, and arrives within five working days.",
]

policy = FPDF()
policy.set_title("Returns and refunds")
policy.set_font("helvetica")
for text in PAGES:
    policy.add_page()
    policy.multi_cell(0, text=text)
policy.output(str(Path(__file__).parent / "help/returns.pdf"))
