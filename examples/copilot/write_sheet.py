"""Writes a spreadsheet to upload."""

from openpyxl import Workbook

book = Workbook()
for row in [("Region", "Amount"), ("North", 1200), ("South", 800), ("North", 50.5), ("West", 430)]:
    book.worksheets[0].append(row)
book.save("sales.xlsx")
