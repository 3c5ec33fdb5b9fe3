"""Whether `explore` runs outside the checkout, installed from a wheel and from a git URL, with no extra.

Each install is of the last commit, into a new environment that uv makes. The targets: the coupon sample's race is found
on its lines, from the sample's task and from a recorded curl call, and its correct variant passes.

    python -m scripts.benchmarks.install
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from scripts.benchmarks import rig

ROOT = Path(__file__).resolve().parents[2]
CLIENTS = {"its task": [], "curl": ["--", "curl", "-fsS", "-X", "POST", "{url}/coupons/SAVE-0/redeem"]}


def uv(*arguments: object) -> None:
    subprocess.run(["uv", "--quiet", *map(str, arguments)], check=True)


def build_wheel(folder: Path) -> Path:
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    uv("build", "--out-dir", folder / "dist", folder)
    return next((folder / "dist").glob("*.whl"))


def explores(label: str, source: object, folder: Path) -> bool:
    uv("venv", "--python", sys.executable, folder / "env")
    uv("pip", "install", "--python", folder / "env/bin/python", source)
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    met = True
    for name, client in CLIENTS.items():
        began = time.monotonic()
        command = [folder / "env/bin/loadgen", "explore", "coupon", "--json", *client]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        if not done.stdout:
            sys.exit(f"explore failed, installed from {label}:\n{done.stderr}")
        result = json.loads(done.stdout)
        verdicts = {variant["name"]: variant["verdict"] for variant in result["variants"]}
        lines = {
            f"{Path(step['file']).name}:{step['line']}"
            for race in result["races"]
            for step in race["steps"]
            if step["file"]
        }
        has_page = (folder / result["folder"] / "report.html").exists()
        print(
            f"From {label}, with {name}: {', '.join(map(' '.join, verdicts.items()))}; "
            f"race on {' and '.join(sorted(lines)) or 'no line'}; {time.monotonic() - began:.1f} s",
            flush=True,
        )
        met &= verdicts == {"naive": "fail", "atomic": "pass"} and bool(lines) and has_page
    return met


def main() -> None:
    if not shutil.which("uv"):
        sys.exit("This benchmark needs uv. To install it: pip install uv")
    commit = rig.output(["git", "-C", ROOT, "rev-parse", "HEAD"]).strip()
    with rig.scratch() as scratch:
        met = [
            explores("a wheel", build_wheel(scratch / "clone"), scratch / "wheel"),
            explores("a git URL", f"git+{ROOT.as_uri()}@{commit}", scratch / "git"),
        ]
    print(f"Targets: {'met' if all(met) else 'MISSED'}")


if __name__ == "__main__":
    main()
