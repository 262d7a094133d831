import pytest
from hypothesis import given
from hypothesis import strategies as st

from rla.errors import SyncError
from rla.sync.transports.base import Entry
from rla.sync.transports.ftp_listing import parse_list, parse_mlsd

NAMES = st.text(st.characters(exclude_categories=["Cc", "Cs", "Zl", "Zp"]), min_size=1) | st.just(" 12 Jan 01 10:00 x")


@given(NAMES, st.integers(0, 2**62))
def test_any_name_and_size_is_read_back(name, size):
    for start in [
        f"-rw-r--r--    1 0        0        {size} Jan 01 10:00",
        f"-rw-r--r--+ 1 ada {size} Dez  5  2020",
        f"01-02-26  10:00AM  {size}",
    ]:
        assert parse_list(f"{start} {name}") == (name, Entry("file", size))
    assert parse_mlsd(f"Modify=19700102000000.5;Size={size};Type=File; {name}") == (name, Entry("file", size, 86400))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("total 8", None),
        ("drwxr-xr-x 2 0 0 4096 Jan 01 10:00 ..", None),
        ("drwxr-xr-x 2 0 0 4096 Jan 01 10:00 a b", ("a b", Entry("directory"))),
        ("lrwxrwxrwx 1 0 0 4 Jan 01 10:00 link -> /etc", ("link", Entry("other"))),
        ("01-02-26  10:00AM       <DIR>          sub", ("sub", Entry("directory"))),
    ],
)
def test_folders_and_links(line, expected):
    assert parse_list(line) == expected


@given(
    st.lists(
        st.sampled_from(["-rw-r--r--", " ", "1", "Jan", "10:00", "type=file;", "size=", "modify=99999999999999;", "x"])
        | st.text()
    )
)
def test_any_line_parses_or_is_refused(pieces):
    for parse in (parse_list, parse_mlsd):
        try:
            parsed = parse("".join(pieces))
        except SyncError as error:
            assert "SFTP" in str(error)
        else:
            assert parsed is None or parsed[1].size >= 0
