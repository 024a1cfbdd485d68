"""`scrapy robots`, registered through the `scrapy.commands` entry point."""

from __future__ import annotations

import argparse
import io
import sys
from importlib import import_module
from typing import NoReturn

from scrapy.commands import ScrapyCommand, ScrapyHelpFormatter
from scrapy.exceptions import UsageError

from .._base.masking import masked
from .._base.text import printable
from .actions import ACTIONS

_DESCRIPTION = (
    "check gives the verdict for URLs before a crawl, report sums up audit logs after one, and "
    "selftest tries the project's settings on built-in sites. status, pause, limit and resume "
    "control running crawls. Each has its own --help."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`")


class RobotsCommand(ScrapyCommand):
    requires_crawler_process = False  # it is made later, from settings that write nothing

    def syntax(self) -> str:
        return f"{' | '.join(ACTIONS)} [arguments] [options]"

    def short_desc(self) -> str:
        return "Check URLs against robots.txt, control or report on a crawl, or test the project"

    def long_desc(self) -> str:
        return _DESCRIPTION

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        # Scrapy parses only its own options. `run` parses the action's, and prints their help.
        self._parser = parser
        parser.add_argument("-h", "--help", action="store_true", help="show help and exit")

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        name = next((each for each in args if each in ACTIONS), "")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            if opts.help:
                print(self._help(name))
            else:
                self.exitcode = self._run_action(name, args, opts)
        except UsageError as error:
            raise UsageError(printable(masked(str(error))), print_help=False) from None
        except BrokenPipeError:
            self.exitcode = 1
        except Exception as error:
            print(f"scrapy robots {name}: {printable(masked(str(error)))}", file=sys.stderr)
            self.exitcode = 1

    def _run_action(self, name: str, args: list[str], opts: argparse.Namespace) -> int:
        if not name:
            raise UsageError(
                "expected check, report or selftest, or status, pause, limit or resume"
            )
        args.remove(name)
        _parser_of(name).parse_intermixed_args(args, opts)
        # Imported only now, because Scrapy loads this module for every one of its commands.
        module, function = ACTIONS[name].function.split(".")
        return int(getattr(import_module(f".{module}", __name__), function)(opts, self.settings))

    def _help(self, name: str) -> str:
        parser, examples = self._parser, [each.examples[0] for each in ACTIONS.values()]
        if name:
            parser, examples = _parser_of(name), ACTIONS[name].examples
            super().add_options(parser)
        lines = [f"  scrapy robots {example}" for example in examples]
        return "\n".join([parser.format_help(), "Examples", "========", *lines])


def _parser_of(name: str) -> _Parser:
    parser = _Parser(
        f"scrapy robots {name}",
        description=ACTIONS[name].description,
        formatter_class=ScrapyHelpFormatter,
    )
    for flag, argument in ACTIONS[name].arguments.items():
        parser.add_argument(flag, **argument)
    return parser
