"""Writes the reports of a run folder."""

from loadgen.report.brief import brief
from loadgen.report.junit import junit
from loadgen.report.markdown import summary
from loadgen.report.verdicts import as_it_stands
from loadgen.results.folder import RunFolder
from loadgen.results.result import Result


def write_reports(folder: RunFolder, result: Result, out: RunFolder | None = None) -> None:
    """Writes the reports into `folder`, or into `out`. `result` and all else in the folder is already redacted."""
    # It is imported late, so that no command waits for the template engine and the charts before it starts.
    from loadgen.report.html.page import page

    result, out = as_it_stands(result), out or folder
    out.write_text("junit.xml", junit(result))
    out.write_text("summary.md", summary(result))
    out.write_text("brief.md", brief(result))
    # The page is last, since it reads the histories: a second Ctrl-C then still leaves the others.
    out.write_text("report.html", page(result, folder.path, out.path))
