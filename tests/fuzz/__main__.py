"""Fuzzes each harness in turn, in a process of its own. Corpora and findings stay under build/fuzz/."""

import os
import subprocess
import sys
from pathlib import Path

import click

from tests.fuzz import operators
from tests.interop.tools import installed, run
from tests.support.smollm import ROOT

ATHERIS = "atheris==3.0.0"
PARSERS = sorted(path.stem.removeprefix("fuzz_") for path in Path(__file__).parent.glob("fuzz_*.py"))
NAMES = [*PARSERS, "operators"]
_MEMORY_MB = 2048
_HANG_SECONDS = 30
_INPUT_BYTES = 8192


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--seconds", default=600, help="For each harness.")
@click.option("--replay", type=click.Path(exists=True, resolve_path=True), help="Run only this finding.")
def main(names, seconds, replay):
    atheris = installed("atheris", ATHERIS, _install)
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(atheris)]))
    failed = []
    for name in names or NAMES:
        folder = ROOT / "build/fuzz" / name
        (folder / "corpus").mkdir(parents=True, exist_ok=True)
        flags = {
            "max_total_time": seconds,
            "rss_limit_mb": _MEMORY_MB,
            "timeout": _HANG_SECONDS,
            "max_len": _INPUT_BYTES,
            "len_control": 0,
            "artifact_prefix": f"{folder}/",
            "verbosity": 0,
            "print_final_stats": 1,
        }
        if name in PARSERS:
            command = [sys.executable, "-m", "tests.fuzz.runner", name]
        else:
            command = [operators.build(folder), "-use_value_profile=1"]
        command += [replay or folder / "corpus", *(f"-{flag}={value}" for flag, value in flags.items())]
        click.echo(f"fuzzing {name}")
        if subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}).returncode:
            failed.append(name)
    if failed:
        raise click.ClickException(f"there are findings in {', '.join(failed)}")


def _install(folder):
    run(sys.executable, "-m", "pip", "install", "--target", folder, ATHERIS)


if __name__ == "__main__":
    main()
