"""The copilot's own tools. They hold no credential: the server hands them the files, and takes their results."""

import io
import time
from pathlib import Path

from openpyxl import load_workbook

from gql_server import Pending, ToolContext, ToolError, ToolFile


def sum_sales(sheet: ToolFile) -> dict[str, float]:
    """Adds up the sales of each region, from an XLSX file with the columns Region and Amount."""
    totals: dict[str, float] = {}
    try:
        header, *rows = load_workbook(io.BytesIO(sheet.content), data_only=True).worksheets[0].values
        for row in filter(any, rows):
            region, amount = str(row[header.index("Region")]), row[header.index("Amount")]
            totals[region] = totals.get(region, 0) + amount
    except Exception as error:
        raise ToolError("That is no XLSX file with a column Region and a column Amount of numbers.") from error
    return totals


def build_report(sheet: ToolFile, context: ToolContext) -> ToolFile:
    """Builds the sales report from an XLSX file. This takes a while."""
    totals, lines = sum_sales(sheet), []
    for region, amount in totals.items():
        context.report_progress(len(lines) / len(totals), f"Working on {region}")
        time.sleep(3)  # stands for your slow queries
        lines.append(f"{region}: {amount:.2f}\n")
    return ToolFile("report.txt", "".join(lines).encode())


def order_print(report: ToolFile, context: ToolContext) -> Pending:
    """Has a report printed and posted."""
    folder = Path(__file__).with_name("print-orders")  # stands for the print shop
    folder.mkdir(exist_ok=True)
    (folder / context.call_id).write_bytes(report.content)
    return Pending()
