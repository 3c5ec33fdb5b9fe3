"""Follows docs/first-scenario.md in a copy of the examples."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.warm import run_loadgen

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/first-scenario.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def project(name, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / name, tmp_path / name, ignore=shutil.ignore_patterns(".venv"))
    (folder / ".venv").symlink_to(sys.prefix)
    return folder


def apply(diff, file):
    old, new = ("".join(line[1:] for line in diff.splitlines(True) if line[0] == sign) for sign in "-+")
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def as_on_the_page(file, index):
    assert file.read_text() == blocks("python")[index]
    assert blocks("python")[index].count("\n") < 40
    return file


def test_the_shop_has_its_bug_and_passes_after_the_fix(cli, tmp_path):
    folder = project("shop", tmp_path)
    scenario = as_on_the_page(folder / "coupon.py", 0)
    with (folder / "shop/settings.py").open("a") as settings:  # The real hasher is slow on purpose.
        settings.write('PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]\n')
    fixed = shutil.copytree(folder, tmp_path / "fixed", symlinks=True)
    apply(blocks("diff")[0], fixed / "shop/urls.py")
    variants = f"variants={{'before': Variant(), 'after': Variant(cwd={str(fixed)!r})}}, load="
    text = scenario.read_text().replace("--workers", "--preload --workers")  # Django is then imported once.
    scenario.write_text("from loadgen import Variant\n" + text.replace("load=", variants))

    done = cli("run", scenario, "--rounds", 12)
    before = done.verdicts("before")
    assert (done.code, before["AtMostOk(redeem)"], before["errors"]) == (1, "fail", "pass"), done
    assert done.variant("after")["verdict"] == "pass", done


def test_the_payments_api_has_its_bug_and_passes_after_the_fix(cli, tmp_path):
    folder = project("payments", tmp_path)
    scenario = as_on_the_page(folder / "retries.py", 1)
    before = cli("run", scenario, "--rounds", 1)
    assert (before.code, before.verdicts()["ExactlyOnce(pay)"], before.verdicts()["errors"]) == (1, "fail", "pass"), (
        before
    )
    apply(blocks("diff")[1], folder / "api.py")
    after = cli("run", scenario)
    assert after.code == 0, after


def test_init_writes_a_scenario_that_runs_as_it_is(tmp_path):
    folder = project("payments", tmp_path)
    (folder / "request.txt").write_text(blocks("curl")[0], encoding="utf-8-sig", newline="\r\n")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", blocks("sh")[0]], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "PAY_TOKEN  the authorization header, after Bearer" in done.stdout
    assert "held over 150 requests" in done.stdout
    written = [folder / "pay.py", *(path for path in (folder / "loadgen-runs").rglob("*") if path.is_file())]
    assert not [path for path in written if b"4f9c1d0b7e" in path.read_bytes()]


def test_the_gallery_gets_its_shape_from_a_dump(cli, tmp_path):
    scenario = project("gallery", tmp_path) / "release.py"
    text = scenario.read_text()
    assert text == blocks("python")[2] and text.count("\n") < 50
    scenario.write_text(re.sub(r"p95=\d", "p50=30", text))  # The machine may be busy, and the run is short.
    done = cli("run", scenario, "--duration", 2.9, "--users", 20)
    assert (done.code, done.verdicts()["ExactlyOnce(upload)"], done.verdicts()["tasks"]) == (0, "pass", "pass"), done
    variant = done.variant("default")
    assert {each["name"] for each in variant["operations"]} == {"list", "photo", "upload", "progress"}
    assert [step["to_level"] for step in variant["steps"]] == [20, 20, 50, 20]
    assert variant["requests"]["ok"] == pytest.approx(2 * 60, rel=0.03)


def test_init_restores_a_dump_and_migrates_it(cli, tmp_path):
    folder = project("gallery", tmp_path)
    service = "DATABASE_URL={postgres} .venv/bin/gunicorn gallery.wsgi --bind 127.0.0.1:{port}"
    command = ["init", "s.py", "--curl", "curl localhost:8000/accounts/login/"]
    command += ["--service", service, "--migrate", ".venv/bin/python manage.py migrate", "--setup", "gallery.sql.gz"]
    run_loadgen(command, folder).check_returncode()
    with (folder / "s.py").open("a") as file:
        file.write("\n@scenario.before_round\nasync def migrated(state):\n")
        file.write("    assert await state.postgres.fetchval('select count(views) from gallery_photo') == 30\n")
    done = cli("run", folder / "s.py", "--users", 3, "--rounds", 1)
    assert done.code == 0, done
