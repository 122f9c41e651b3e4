"""Check the JSON of `pistar lab routes --policy transformer`: the routes that should reach π* must."""

import argparse
import json
import sys
from pathlib import Path

from columns import print_columns

# Twice the KL to π* that docs/lab.md gives for a CPU, plus 0.01: other rounding makes a run as different as
# another seed would. Every route starts 0.4 away. Those not listed are meant to miss.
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
    parser.add_argument("file", type=Path)
    path = parser.parse_args().file
    try:
        routes = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {path} can't be read as JSON: {error}") from None

    rows, missed = [["Route", "KL to π*", "Bound"]], []
    for name in {**BOUNDS, **routes}:
        # A number that isn't finite is written as null.
        kl, bound = routes.get(name, {}).get("kl_to_optimum"), BOUNDS.get(name)
        rows.append([name, "none" if kl is None else f"{kl:.4f}", "-" if bound is None else str(bound)])
        if kl is None or (bound is not None and kl > bound):
            missed.append(name)
    print_columns(rows)
    if missed:
        sys.exit(f"error: too far from π*: {', '.join(missed)}")


if __name__ == "__main__":
    main()
