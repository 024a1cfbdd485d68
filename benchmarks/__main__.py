"""Run the benchmarks on loopback and print each result beside its target. Linux only."""

import argparse
import resource

from . import contracts, crawls, fleet, jobs, limiters, limits, memory, parsing, rendering

GROUPS = {
    "parsing": parsing.parsing,
    "cpu": crawls.cpu,
    "scale": crawls.scale,
    "paused": crawls.paused,
    "memory": memory.memory,
    "jobs": jobs.jobs,
    "stores": fleet.stores,
    "browser": rendering.browser,
    "limit": fleet.limit,
    "limits": limits.limits,
    "real": limits.real,
    "contracts": contracts.contracts,
    "distant": fleet.distant,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--files", help="a folder of real robots.txt files to parse too")
    parser.add_argument("--rounds", type=int, default=3, help="crawls per median")
    parser.add_argument(
        "--quick", action="store_true", help="one tiny round, only to see that each group runs"
    )
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown group {min(unknown)}")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    chosen = options.groups or list(GROUPS)
    if options.quick:
        options.rounds = 1
        print("A quick run: the work is far smaller than its label, so the figures mean nothing.\n")
    print("| Work | Result | Target |\n|---|---|---|")
    for name in chosen:
        for row in GROUPS[name](options):
            print(f"| {' | '.join(row)} |", flush=True)
    if "limit" in chosen:
        print()
        limiters.main(*crawls.sized(options, (5, 600), (1, 10)))


if __name__ == "__main__":
    main()
