"""JUnit XML."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from tuner.report.markup import printable


class Case(NamedTuple):
    name: str
    problem: str | None  # "failure" or "error"
    kind: str
    message: str


class Suite(NamedTuple):
    name: str
    group: str
    cases: list[Case]
    seconds: float = 0.0
    output: str = ""


def junit_xml(suites: Sequence[Suite]) -> str:
    root = ElementTree.Element("testsuites", _totals(suites))
    for each in suites:
        suite = ElementTree.SubElement(root, "testsuite", {"name": printable(each.name)} | _totals([each]))
        for name, problem, kind, message in each.cases:
            case = ElementTree.SubElement(suite, "testcase", classname=printable(each.group), name=name)
            if problem:
                ElementTree.SubElement(case, problem, type=kind, message=printable(message))
        ElementTree.SubElement(suite, "system-out").text = "\n".join(map(printable, each.output.splitlines()))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _totals(suites: Sequence[Suite]) -> dict[str, str]:
    problems = [case.problem for suite in suites for case in suite.cases]
    return {
        "tests": str(len(problems)),
        "failures": str(problems.count("failure")),
        "errors": str(problems.count("error")),
        "time": f"{sum(suite.seconds for suite in suites):.1f}",
    }
