"""`scrapy robots`, registered through the `scrapy.commands` entry point."""

from __future__ import annotations

import argparse
import io
import sys

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from .._core.text import printable, without_passwords

_DESCRIPTION = (
    "check: give the verdict for each URL, fetching only robots.txt (exit 0 allowed, 3 disallowed, "
    "4 unreachable). report: sum up audit logs (exit 3 if shut out by rules, 4 by an outage or a "
    "pause, 1 for a bad log). selftest: try the project's settings on built-in sites (exit 1 if it "
    "misbehaves)."
)
#: Each action's options, and its formats.
_ACTIONS = {
    "check": ({"agent", "file", "spider", "spider_arguments"}, ["text", "json"]),
    "report": ({"fail_on"}, ["text", "json", "junit", "markdown", "html"]),
    "selftest": (set(), ["text"]),
}


class RobotsCommand(ScrapyCommand):
    requires_crawler_process = False  # it is made later, from settings that write nothing

    def syntax(self) -> str:
        return "check [URL ...] | report LOG ... | selftest [options]"

    def short_desc(self) -> str:
        return "Check URLs against robots.txt, report on a crawl, or test the project"

    def long_desc(self) -> str:
        return _DESCRIPTION

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--format", default="text", help="text or json; report: also junit, markdown or html")
        add("--agent", help="check: the product token, or several with commas")
        add("--file", help="check: read this robots.txt instead of fetching one")
        add("--spider", help="check: use this spider's agent, overrides and start URLs")
        add(
            "-a",
            dest="spider_arguments",
            action="append",
            metavar="NAME=VALUE",
            help="check: an argument for the spider",
        )
        add(
            "--fail-on",
            action="append",
            metavar="WHAT",
            help="report: also fail on any disallowed, unreachable, given-up or bypassed request",
        )

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        # Imported here, because Scrapy loads this module for every command.
        from . import check, report, selftest

        assert self.settings is not None
        action, operands = _read_action(args, opts)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        run = {"check": check.run, "report": report.run, "selftest": selftest.run}[action]
        try:
            self.exitcode = run(operands, opts, self.settings)
        except UsageError as error:
            raise UsageError(printable(without_passwords(str(error))), print_help=False) from None
        except BrokenPipeError:
            self.exitcode = 1
        except Exception as error:
            print(
                f"scrapy robots {action}: {printable(without_passwords(str(error)))}",
                file=sys.stderr,
            )
            self.exitcode = 1


def _read_action(args: list[str], opts: argparse.Namespace) -> tuple[str, list[str]]:
    if not args or args[0] not in _ACTIONS:
        raise UsageError("expected check, report or selftest")
    action, operands = args[0], args[1:]
    options, formats = _ACTIONS[action]
    for operand in operands:
        if operand.startswith("-") and operand != "-":
            raise UsageError(f"unknown option {printable(operand)}")
    for others, _ in _ACTIONS.values():
        for name in others - options:
            if getattr(opts, name) is not None:
                flag = "-a" if name == "spider_arguments" else f"--{name.replace('_', '-')}"
                raise UsageError(f"{action} does not take {flag}")
    if opts.format not in formats:
        raise UsageError(f"--format is {opts.format!r}; {action} accepts {', '.join(formats)}")
    return action, operands
