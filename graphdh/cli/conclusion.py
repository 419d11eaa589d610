"""What the flags of `graphdh run` ask for once the calls are recorded."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from graphdh.cli.messages import say
from graphdh.cli.outputs import Outputs
from graphdh.cli.summary import say_findings, summarize
from graphdh.exporters.figure import Figure
from graphdh.graph import Graph
from graphdh.ir.coverage import coverage
from graphdh.ir.program import Program
from graphdh.options import Options, UsageError

if TYPE_CHECKING:
    from graphdh.ir.checks.finding import Findings
    from graphdh.summary.replay import Replay


class Conclusion:
    """The summary, the findings and the files. It is made before the run, to refuse bad flags."""

    def __init__(self, arguments: Namespace, source: str | None = None) -> None:
        """`source` is the script's file, which no output may overwrite."""
        self.options = _options(arguments)
        self.findings: Findings | None = None
        """Under --check, once `draw` has run."""
        self._arguments = arguments
        self._outputs = Outputs(arguments, source)
        if arguments.report:
            self._outputs.add(arguments.report, self._report)
        if self.options.check:
            from graphdh.ir.checks.run import validate_ignore

            validate_ignore(arguments.ignore)
            self._outputs.figure = replace(self._outputs.figure, ignore=arguments.ignore)

    def draw(self, program: Program, replay: Replay | None, remarks: Iterable[str] = ()) -> int:
        """Print and write all of it, with `remarks` after the summary. Gives the exit status."""
        options, covered = self.options, coverage(program)
        summarize(program, replay, options)
        for remark in remarks:
            say(remark)
        try:
            if options.check:
                self.findings = Graph(program).check(self._arguments.ignore)
                say_findings(self.findings, covered)
            elif options.strict and covered.is_empty:
                say(f"--strict had no kernel call to replay: {covered.why_empty}")
        finally:
            written = self._outputs.write(program, say, self.findings or ())
        differed = replay and replay.compared.differing  # the script may catch it
        mistakes = self.findings and self.findings.at_least(self._arguments.fail_on or "error")
        failed = mistakes or (options.strict and program.fallbacks) or differed
        saw_nothing = (options.check or options.strict) and covered.is_empty
        saw_nothing |= self.findings is not None and self.findings.over_budget
        return 1 if failed else 2 if saw_nothing or not written else 0

    @property
    def figure(self) -> Figure:
        """What a picture is to show. It has the findings once `draw` has run."""
        return self._outputs.figure

    def _report(self, program: Program) -> str:
        from graphdh.report import report

        return json.dumps(report(program, self.findings or ()), indent=2) + "\n"


def _options(arguments: Namespace) -> Options:
    needs = {"strict": "fast", "verify": "fast", "ignore": "check", "fail_on": "check"}
    needs["as_serial"] = "mpi"
    for flag, other in needs.items():
        if getattr(arguments, flag) and not getattr(arguments, other):
            raise UsageError(f"--{flag.replace('_', '-')} needs --{other}")
    if arguments.compile != "auto" and not arguments.fast:
        raise UsageError("--compile needs --fast")
    return Options(**{flag: getattr(arguments, flag) for flag in vars(Options())})
