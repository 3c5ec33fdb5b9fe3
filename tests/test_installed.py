"""Which files are a library's, by the records of their installation."""

import json

import pytest

from loadgen.probe.code import Code, Frame
from loadgen.suspects.search import search


@pytest.fixture
def install(write):
    def install(folder, name, built_from=None):
        write(f"{folder}/{name}-1.0.dist-info/RECORD", f"{name}/pool.py,sha256=x,1\n")
        if built_from:
            origin = {"url": built_from.as_uri(), "dir_info": {}}
            write(f"{folder}/{name}-1.0.dist-info/direct_url.json", json.dumps(origin))
        return Frame(str(write(f"{folder}/{name}/pool.py", "size = 1")), 1, "f")

    return install


@pytest.mark.parametrize("folder", ["shop", "shop/deps", "shop/app/_vendor", "layer", "env/site-packages"])
def test_a_library_is_known_by_its_record_and_the_users_project_stays_theirs(tmp_path, write, install, folder):
    write("shop/pyproject.toml", "[project]\nname = 'My-Shop'")
    library, from_conda = install(folder, "redis"), install(folder, "built", tmp_path / "feedstock")
    by_name, by_source = install(folder, "my_shop"), install(folder, "api", tmp_path / "shop/api")
    code = Code([tmp_path / "shop"])
    assert library.is_carrier and not code.is_users(library) and not code.is_users(from_conda)
    assert code.is_users(by_name) and code.is_users(by_source)


def test_a_file_that_no_record_lists_is_the_users(tmp_path, write, install):
    install("shop", "redis")
    write("shop/app.egg-info/SOURCES.txt", "app.py")
    write("shop/broken-1.dist-info/RECORD", "").write_bytes(b"\xff\x00")
    assert Code([tmp_path / "shop"]).is_users(Frame(str(write("shop/app.py", "size = 1")), 1, "f"))
    assert search([tmp_path / "shop"]).files == 1


def test_a_service_that_is_run_from_inside_an_installed_package_is_the_users(tmp_path, install):
    sample, other = install("env/site-packages", "samples"), install("env/site-packages", "redis")
    code = Code([tmp_path / "env/site-packages/samples"])
    assert code.is_users(sample) and not code.is_users(other)
