"""What a run was made with: `provenance.json`."""

from marltui.runs.files import Record


class Setting(Record):
    time: float
    host: str
    packages: dict[str, str]
    """Python's version too."""
    git: str | None
    """The working directory's commit, with `-dirty` if tracked files had changed."""
    code: dict[str, str]
    """The start of the SHA-256 of each file that the config names."""
    hardware: dict[str, str]

    def facts(self) -> dict[str, str | None]:
        return {**self.packages, "git commit": self.git, **self.hardware}

    def changes_since(self, earlier: "Setting") -> list[str]:
        old, new = earlier.facts(), self.facts()
        return [
            f"{name} from {old.get(name) or 'none'} to {new.get(name) or 'none'}"
            for name in old | new
            if old.get(name) != new.get(name)
        ]


class Provenance(Record):
    settings: list[Setting] = []
    """At launch, and at each later start that found a difference."""
