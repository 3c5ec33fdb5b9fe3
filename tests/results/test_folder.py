import pytest

from loadgen.errors import UsageError
from loadgen.results.folder import RunFolder


@pytest.mark.parametrize(
    ("text", "message"),
    [("[]", "is damaged"), ("{}", "is damaged"), ('{"format": "1"}', "is damaged"), ('{"format": 99}', "Upgrade")],
)
def test_only_another_format_number_asks_for_an_upgrade(tmp_path, text, message):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        RunFolder(tmp_path).read_result()


def test_a_folder_is_one_commands_until_it_ends_however_it_ends(tmp_path):
    with pytest.raises(KeyboardInterrupt), RunFolder.claim("a", tmp_path / "out") as folder:
        folder.write_text("result.json", "fail")
        (tmp_path / "link").symlink_to(folder.path)
        for second in (RunFolder.claim("b", tmp_path / "link"), RunFolder(folder.path).locked()):
            with pytest.raises(UsageError, match="still writing"), second:
                pass
        with RunFolder.claim("nested", folder.new_variant_folder("step")):
            assert (folder.path / "result.json").read_text() == "fail"
        raise KeyboardInterrupt
    with RunFolder.claim("b", tmp_path / "out"):
        assert (tmp_path / "out/earlier/result.json").read_text() == "fail"
