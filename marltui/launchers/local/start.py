"""Starting a supervisor that outlives the terminal, and whether it outlives a logout too."""

import getpass
import re
from contextlib import suppress
from pathlib import Path

from marltui.processes import detach
from marltui.runs.run import Run

LOGOUT_WARNING = (
    "This machine ends a session's processes at logout, and that would stop the run. To keep it, "
    "run `loginctl enable-linger`, and start it with `systemd-run --user --scope marltui ...`."
)


def ends_at_logout(root: Path = Path("/"), user: str | None = None) -> bool:
    with suppress(OSError, KeyError):
        if re.search(r"/session-\w+\.scope", (root / "proc/self/cgroup").read_text()):
            settings, user = _settings(root), user or getpass.getuser()
            if user in settings.get("KillExcludeUsers", "root").split():
                return False
            if only := settings.get("KillOnlyUsers", "").split():
                return user in only
            return settings.get("KillUserProcesses") in ("yes", "true", "on", "1")
    return False


def _settings(root: Path) -> dict[str, str]:
    folders = [root / place / "systemd" for place in ("usr/lib", "run", "etc")]
    extras = {file.name: file for each in folders for file in each.glob("logind.conf.d/*.conf")}
    files = [folder / "logind.conf" for folder in folders] + [
        extras[name] for name in sorted(extras)
    ]
    text = "\n".join(file.read_text() for file in files if file.is_file())
    # A distribution's built-in default shows as a line that is commented out.
    lines = (re.findall(rf"^{start}(Kill\w+) *= *(.*?) *$", text, re.M) for start in ("#", ""))
    return dict(pair for found in lines for pair in found)


def start_supervisor(
    run: Run, lock: int, variables: dict[str, str] | None = None, directory: Path | None = None
) -> None:
    module = "marltui.supervisor"
    detach(
        "supervisor",
        run.path,
        run.log_path,
        module,
        [lock],
        variables=variables,
        directory=directory,
    )
