"""How long the `pgm-jax` command takes from start to exit, beside `import jax`."""

import argparse
import json
import statistics
import subprocess
import sys

import numpy as np
from measuring import machine, once, publish, table

ROUNDS = 7
COMMANDS = {
    'python -c "import jax"': ["-c", "import jax"],
    "pgm-jax --help": ["-m", "pgm_jax", "--help"],
    "pgm-jax query asia": ["-m", "pgm_jax", "query", "asia"],
}


def output(*words: str) -> str:
    return subprocess.check_output([sys.executable, *words], text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="write the page")
    parser.parse_args()
    answer = json.loads(output(*COMMANDS["pgm-jax query asia"], "--json"))
    # Half of the patients smoke. A tenth of those have lung cancer, and a hundredth of the rest.
    np.testing.assert_allclose(answer["marginals"]["lung"]["yes"], (0.1 + 0.01) / 2)
    rounds = [[once(lambda w=w: output(*w))[0] for w in COMMANDS.values()] for _ in range(ROUNDS)]
    seconds = [statistics.median(column) for column in zip(*rounds, strict=True)]
    rows = [[f"`{name}`", s, s / seconds[0]] for name, s in zip(COMMANDS, seconds, strict=True)]
    publish(
        "command",
        f"""
# The command

{machine()}

`python benchmarks/command.py --write` starts each command in turn, {ROUNDS} times, and takes
the median. Python's bytecode must be cached, as it is after `pip install`.

{table(["Command", "Seconds", "Over `import jax`"], rows)}
""",
    )


if __name__ == "__main__":
    main()
