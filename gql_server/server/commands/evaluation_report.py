"""What `gql-server eval` tells of its trials: a table for people, and JUnit XML for CI."""

import re
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from gql_server.base.values import as_text
from gql_server.conversations.experiments.rows import ComparedReply, ExperimentResult

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f]")
_SHOWN_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class CaseOutcome:
    agent: str
    name: str
    results: list[ExperimentResult]
    # Why its experiment stopped early.
    stopped_because: str | None

    @property
    def verdict(self) -> Literal["passed", "FAILED", "NO VERDICT"]:
        passes = {result.passed for result in self.results}
        return "FAILED" if False in passes else "NO VERDICT" if None in passes else "passed"

    @property
    def replies(self) -> list[ComparedReply]:
        return [result.replayed for result in self.results if result.replayed]

    @property
    def seconds(self) -> float:
        return sum(reply.seconds or 0 for reply in self.replies)

    def faults(self) -> list[str]:
        """Of the first trial that did not pass."""
        if not (unpassed := [result for result in self.results if not result.passed]):
            return []
        if not (reply := unpassed[0].replayed):
            return [f"It was not played. {self.stopped_because}"]
        faults = [f"The run failed with {reply.error_code}. {reply.error_message}"] if reply.error_code else []
        for verdict in reply.verdicts:
            if not verdict.passed:
                faults.append(f"{verdict.check.kind} {verdict.check.value!r}: {verdict.reason or 'no'}")
        unknown = [call for call in reply.calls if call.source == "NOT_RECORDED"]
        faults += [f"not among the case's calls: {call.name}({as_text(call.arguments)})" for call in unknown]
        return [*faults, f"reply: {reply.text}"]


def as_table(outcomes: list[CaseOutcome]) -> str:
    rows = [["CASE", "AGENT", "VERDICT", "TRIALS", "TOKENS", "COST", "SECONDS"]]
    for case in outcomes:
        costs = [reply.cost for reply in case.replies]
        passes = f"{sum(bool(result.passed) for result in case.results)}/{len(case.results)}"
        tokens = str(sum(reply.tokens or 0 for reply in case.replies))
        cost = "-" if None in costs else f"${sum(filter(None, costs)):.4f}"
        rows.append([case.name, case.agent, case.verdict, passes, tokens, cost, f"{case.seconds:.1f}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    for case in outcomes:
        if faults := case.faults():
            lines += ["", f"{case.name}:", *(f"  {fault[:_SHOWN_CHARACTERS]}" for fault in faults)]
    lines += ["", f"{sum(case.verdict == 'passed' for case in outcomes)} of {len(outcomes)} cases passed."]
    return "\n".join(_CONTROLS.sub(" ", line) for line in lines)


def as_junit(outcomes: list[CaseOutcome]) -> bytes:
    verdicts, root = [case.verdict for case in outcomes], ElementTree.Element("testsuites")
    counts = {"tests": len(outcomes), "failures": verdicts.count("FAILED"), "errors": verdicts.count("NO VERDICT")}
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(n) for key, n in counts.items()}, name="gql-server eval"
    )
    for case in outcomes:
        test = ElementTree.SubElement(
            suite, "testcase", classname=case.agent, name=case.name, time=f"{case.seconds:.3f}"
        )
        if faults := case.faults():
            kind = "failure" if case.verdict == "FAILED" else "error"
            ElementTree.SubElement(test, kind, message=faults[0]).text = "\n".join(faults)
    return _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, "unicode")).encode()
