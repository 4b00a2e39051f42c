"""Who may read a copy: nobody who can't read its original."""

import os
import stat
from pathlib import Path

_GROUP, _OTHERS = 0o070, 0o007


def mask_for(original: Path, copy: Path) -> int:
    """The permission bits that `copy`, which exists, may have.

    A closed folder above the original counts, unless the copy lies behind that folder too.
    """
    original, group = original.resolve(), copy.stat().st_gid
    mask = _bits(original.stat(), group)
    for folder in {*original.parents} - {*copy.resolve().parents}:
        passage = _bits(folder.stat(), group)
        mask &= sum(each for each in (_GROUP, _OTHERS) if passage & each & 0o011)
    readable = mask & 0o044
    return 0o7700 | readable | readable >> 1 | mask & 0o011


def restrict(copy: Path, original: Path) -> None:
    copy.chmod(copy.stat().st_mode & mask_for(original, copy))


def _bits(status: os.stat_result, group: int) -> int:
    """To a file of another group, this group's members count as others."""
    mode = stat.S_IMODE(status.st_mode)
    if status.st_gid == group:
        return mode & (_GROUP | _OTHERS)
    return (mode & mode >> 3 & _OTHERS) * 0o011
