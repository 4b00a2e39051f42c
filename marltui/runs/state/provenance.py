"""What a run was made with: `provenance.json`."""

from collections.abc import Mapping
from pathlib import Path

from marltui.credentials import holds_credentials
from marltui.runs.state.checkpoints import checksum
from marltui.runs.storage.files import Record


def fingerprints(files: Mapping[str, Path]) -> dict[str, str]:
    return {name: checksum(x)[:16] for name, x in files.items() if not holds_credentials(x)}


class Setting(Record):
    time: float
    host: str
    packages: dict[str, str]
    """Python's version too."""
    installed: dict[str, str] = {}
    """The version of every package that was installed. Empty if unknown, as under `exec`."""
    git: str | None
    """The working directory's commit, with `-dirty` if tracked files had changed."""
    code: dict[str, str]
    """The start of the SHA-256 of each file that the config names, or that a command runs."""
    hardware: dict[str, str]

    def facts(self) -> dict[str, str | None]:
        return {**self.packages, "git commit": self.git, **self.hardware}

    def changes_since(self, earlier: "Setting", every: bool = False) -> list[str]:
        """With `every`, also of the packages that marltui itself makes no use of."""
        old, new = earlier.facts(), self.facts()
        if every and earlier.installed:
            # The user's code can't have needed one that wasn't there.
            others = {k: x for k, x in earlier.installed.items() if k not in old and k not in new}
            old, new = old | others, new | {name: self.installed.get(name) for name in others}
        return [
            f"{name} from {old.get(name) or 'none'} to {new.get(name) or 'none'}"
            for name in old | new
            if old.get(name) != new.get(name)
        ]


class Provenance(Record):
    settings: list[Setting] = []
    """At launch, and at each later start that found a difference."""

    @property
    def versions(self) -> list[str]:
        """Of marltui, oldest first."""
        return [each.packages.get("marltui", "") for each in self.settings]
