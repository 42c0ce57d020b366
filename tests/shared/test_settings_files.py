import pytest

from passerby import UsageError
from passerby.shared.config.base import read_toml
from passerby.shared.config.settings import Settings


def load_settings(directory, content):
    file = directory / "settings.toml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Settings.from_mapping(read_toml(file), file)


def test_a_file_from_a_windows_editor_is_read(tmp_path):
    text = "\ufeffviews = 4\r\nsegmenter = 'models\\new.pth'\r\n[scan]\r\ninterval = 1.000\r\n"
    settings = load_settings(tmp_path, text)
    assert (settings.views, settings.segmenter, settings.scan.interval) == (4, "models\\new.pth", 1.0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("views = 4".encode("utf-16"), "save it as UTF-8"),
        ('segmenter = "models\\new\\best.pth"', "single quotes"),
        ('segmenter = "C:\\Users\\sam.pth"', "single quotes"),
        ("[scan]\ninterval = 0,5", "interval = 0,5: write a number with a decimal point"),
        ("profile = \u201cpaper\u201d", "straight quotes"),
        ("profile = paper", "put text in quotes"),
        ("views =\u00a04", "no-break"),
        ("views = 4\nviews = 5", "give each key and table once"),
        ("exact_scan_below = 20.000", "ambiguous: write 20000 or 20"),
        ("views = true", "a number is expected (got True)"),
        ("views = 40", "(got 40)"),
        ("veiws = 4", "did you mean views?"),
        ("interval = 1", "did you mean interval under [scan]?"),
        ("[scan]\nviews = 4", "did you mean views above the first [table]?"),
    ],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_fix(tmp_path, content, cause):
    with pytest.raises(UsageError, match=r"settings\.toml") as error:
        load_settings(tmp_path, content)
    assert cause in str(error.value)


@pytest.mark.parametrize("value", ['"http://user:hunter2@host"', "http://user:hunter2@host"])
def test_an_error_does_not_repeat_credentials(tmp_path, value):
    with pytest.raises(UsageError, match=r"milvus_uri|line 1") as error:
        load_settings(tmp_path, f"milvus_uri = {value}")
    assert "hunter2" not in str(error.value)
