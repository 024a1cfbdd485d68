"""`scrapy robots`, registered through the `scrapy.commands` entry point."""

from __future__ import annotations

import argparse
import io
import sys
from contextlib import suppress
from importlib import import_module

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
        # Scrapy parses once, before the action is known. `run` then prints that action's help.
        self._parser = parser
        self._names: dict[str, str] = {}
        parser.add_argument("-h", "--help", action="store_true", help="show help and exit")
        parser.add_argument("--format", default="text", help=argparse.SUPPRESS)
        for action in ACTIONS.values():
            for flag, option in action.options.items():
                if flag not in self._names:
                    added = parser.add_argument(flag, **option)
                    added.help, self._names[flag] = argparse.SUPPRESS, added.dest

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if opts.help:
            with suppress(BrokenPipeError):
                print(self._help(args[0] if args else ""))
            return
        assert self.settings is not None
        action, operands = self._read_action(args, opts)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # Imported only now, because Scrapy loads this module for every one of its commands.
        module, function = ACTIONS[action].function.split(".")
        run = getattr(import_module(f".{module}", __name__), function)
        try:
            self.exitcode = run(operands, opts, self.settings)
        except UsageError as error:
            raise UsageError(printable(masked(str(error))), print_help=False) from None
        except BrokenPipeError:
            self.exitcode = 1
        except Exception as error:
            print(
                f"scrapy robots {action}: {printable(masked(str(error)))}",
                file=sys.stderr,
            )
            self.exitcode = 1

    def _help(self, name: str) -> str:
        parser, examples = self._parser, [each.examples[0] for each in ACTIONS.values()]
        if action := ACTIONS.get(name):
            parser = argparse.ArgumentParser(
                usage=f"scrapy robots {action.syntax}",
                description=action.description,
                formatter_class=ScrapyHelpFormatter,
            )
            for flag, option in action.options.items():
                parser.add_argument(flag, **option)
            if len(action.formats) > 1:
                parser.add_argument("--format", help=" | ".join(action.formats))
            super().add_options(parser)
            examples = action.examples
        lines = [f"  scrapy robots {example}" for example in examples]
        return "\n".join([parser.format_help(), "Examples", "========", *lines])

    def _read_action(self, args: list[str], opts: argparse.Namespace) -> tuple[str, list[str]]:
        if not args or args[0] not in ACTIONS:
            raise UsageError(
                "expected check, report or selftest, or status, pause, limit or resume"
            )
        name, operands = args[0], args[1:]
        action = ACTIONS[name]
        for operand in operands:
            if operand.startswith("-") and operand != "-":
                raise UsageError(f"unknown option {printable(masked(operand))}")
        for flag, attribute in self._names.items():
            if flag not in action.options and getattr(opts, attribute) is not None:
                raise UsageError(f"{name} does not take {flag}")
        if opts.format not in action.formats:
            accepted = ", ".join(action.formats)
            raise UsageError(f"--format is {opts.format!r}; {name} accepts {accepted}")
        return name, operands
