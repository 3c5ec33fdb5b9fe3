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
