"""Train the lab's transformer on a GPU by each route that should reach π*, and check that it does."""

import argparse
import json
import subprocess
import sys

from columns import print_columns

# Twice the KL to π* that docs/lab.md gives for a CPU, plus 0.01: other rounding makes a run as different as
# another seed would. Every route starts 0.4 away.
BOUNDS = {
    "exact": 0.016,
    "dpo-population": 0.02,
    "distill": 0.034,
    "distill-sampled": 0.05,
    "rft-100k": 0.04,
    "rloo": 0.07,
    "ppo": 0.052,
    "dpo-100k": 0.114,
    "grpo": 0.058,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pistar", help="the binary")
    lab = [
        parser.parse_args().pistar,
        "lab",
        "routes",
        "--policy",
        "transformer",
        "--device",
        "cuda",
        "--json",
    ]
    run = subprocess.run([*lab, "--routes", ",".join(BOUNDS)], stdout=subprocess.PIPE)
    if run.returncode != 0:
        sys.exit(run.returncode)
    routes = json.loads(run.stdout)

    rows, missed = [["Route", "KL to π*", "Bound"]], []
    for name, bound in BOUNDS.items():
        # A number that isn't finite is written as null.
        kl = routes[name]["kl_to_optimum"]
        rows.append([name, "none" if kl is None else f"{kl:.4f}", str(bound)])
        if kl is None or kl > bound:
            missed.append(name)
    print_columns(rows)
    if missed:
        sys.exit(f"error: too far from π*: {', '.join(missed)}")


if __name__ == "__main__":
    main()
