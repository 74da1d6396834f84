import pytest

from lateshard.indexing.sources.files import without_secrets


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://TOKEN@host/a.csv", "https://host/a.csv"),
        ("https://user:p@ss@host/a.csv?key=1", "https://host/a.csv"),
        ("https://host/@owner/a.csv", "https://host/@owner/a.csv"),
        ("abfs://container@account/a.csv", "abfs://container@account/a.csv"),
    ],
)
def test_a_message_shows_no_secret(url, shown):
    assert without_secrets(f"Cannot read {url} now") == f"Cannot read {shown} now"
