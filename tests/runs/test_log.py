import gzip
import resource
import signal
from itertools import count, islice

import pytest

from marltui.runs.history import log


@pytest.fixture
def path(tmp_path, monkeypatch):
    for name, size in {"MOST_BYTES": 64_000, "KEPT_START": 4000, "KEPT_END": 12_000}.items():
        monkeypatch.setattr(log, name, size)
    (path := tmp_path / "log.txt").touch()
    return path


def write(path, numbers):
    with path.open("a") as file:
        file.writelines(f"{number:09d}\n" for number in islice(numbers, 8000))


@pytest.mark.parametrize("mode", [0o600, 0o660])
def test_every_line_that_is_cut_is_beside_the_log_and_as_closed_as_it(path, mode):
    path.chmod(mode)
    numbers = count()
    for _ in range(3):
        write(path, numbers)
        log.trim_log(path)
    parts = sorted(path.parent.glob("log.*.gz"))
    start, marker, end = path.read_text().replace("]", "[").split("[")
    assert marker.endswith("is in log.0001.txt.gz to log.0003.txt.gz, beside it.")
    whole = start + "".join(gzip.decompress(part.read_bytes()).decode() for part in parts) + end
    assert [int(x) for x in whole.splitlines() if x.isdigit()] == [*range(24_000)]
    assert {part.stat().st_mode & 0o777 for part in parts} == {mode}


def test_without_room_for_the_middle_the_log_stays_whole_and_nothing_is_left_over(path):
    write(path, count())
    whole, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # as Python has it
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            log.trim_log(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), [*path.parent.iterdir()]) == (whole, [path])
