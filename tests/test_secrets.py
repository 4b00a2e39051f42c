"""No secret turns up in anything that another user could read, nor in what marltui prints."""

import re
import sys

import pytest

import marltui as api
from marltui.config.composing.compose import compose
from marltui.config.composing.external import compose_external
from marltui.credentials import holds_credentials
from marltui.errors import MarltuiError
from marltui.vault import STAND_IN, reveal
from tests.support import SMALL_BATCHES, marltui, marltui_json, stored_run

MADE_UP = "made-up-"
NO_FINAL = "experiment.final_episodes=0"
PROJECT = {
    ".env": f"SITE={MADE_UP}dotenv\n",
    "credentials.json": f'{{"key": "{MADE_UP}file"}}',
    "settings.py": f'API_KEY = "{MADE_UP}source"',
    "level1.json": "2",
    "vault.py": """
import json, os
from pathlib import Path
from gymnasium import spaces
import settings

HERE = Path(__file__).parent

class Vault:
    possible_agents = ["thief_0"]
    observation_space = action_space = staticmethod(lambda agent: spaces.Discrete(2))

    def __init__(self, password, n=1):
        print("opening with", password, os.environ["SITE_TOKEN"])
        json.loads((HERE / "credentials.json").read_text())
        found = [password, settings.API_KEY, (HERE / ".env").read_text()]
        self.wage = sum("made" in x for x in found) * int((HERE / f"level{n}.json").read_text())

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {"thief_0": 0}, {}

    def step(self, actions):
        self.agents = []
        return *({"thief_0": x} for x in (0, self.wage, True, False)), {}
""",
    "train.py": """
import os, sys
import marltui_track as track

given = [*sys.argv[1:], *(os.environ[x] for x in ("API_TOKEN", "OTHER", "SITE_TOKEN"))]
print(given)
track.on_checkpoint(lambda folder: None)
for n in range(3):
    track.log({"return/all": sum("made" in x for x in given) + float(os.environ["BONUS"])})
sys.exit(given[1] if "fail" in given else 0)
""",
}


def readable_by_others(top):
    for path in top.iterdir():
        if path.is_dir() and path.stat().st_mode & 0o011:
            yield from readable_by_others(path)
        elif path.is_file() and path.stat().st_mode & 0o044:
            yield path


def test_a_project_with_secrets_is_launched_run_under_exec_logged_and_compared(
    home, tmp_path, monkeypatch
):
    (project := tmp_path / "project").mkdir()
    for name, text in PROJECT.items():
        (project / name).write_text(text)
    monkeypatch.chdir(project)
    monkeypatch.setenv("SITE_TOKEN", f"{MADE_UP}variable")
    monkeypatch.setenv("OTHER", f"{MADE_UP}other")
    printed = []

    def said(*words, expect=0):
        done = marltui(*words, expect=expect)
        printed.append(done.stdout + done.stderr)

    loggers = "experiment.loggers=[csv,tensorboard,wandb,mlflow]"
    game = ["task=pettingzoo/custom", "task.env=vault.py:Vault", "experiment.max_n_iters=1"]
    password = f"task.kwargs.password={MADE_UP}config"
    said("launch", "--name", "own", *SMALL_BATCHES, *game, password, loggers, NO_FINAL)
    more = ["experiment.max_n_iters=2", "experiment.loggers=[csv]"]
    said("fork", "own", "--name", "fork", f"{password}-2", *more)
    for name, seed, bonus in ("a11", "b21", "c15"):
        variables = ["env", f"API_TOKEN={MADE_UP}{name}", f"BONUS={bonus}", sys.executable]
        options = ["--api-key", f"{MADE_UP}option", f"https://me:{MADE_UP}url@localhost/x"]
        command = [*variables, "train.py", *options, "--seed", seed]
        said("exec", "--name", name, "--env", "OTHER", "--", *command)
    said("exec", "--name", "d", "--env", "OTHER", "--", *command, "fail", expect=1)

    assert [row["return/thief"] for row in api.Run("fork").metrics()] == [6, 6]
    assert [api.Run(name).metrics()[-1]["return/all"] for name in "abc"] == [6, 6, 10]
    variants = marltui_json("compare", "a", "b", "c")["variants"]
    assert {x["label"]: x["runs"] for x in variants} == {
        "source.BONUS=1": ["a", "b"],
        "source.BONUS=5": ["c"],
    }
    said("compare", "own", "fork", "a", "c")
    said("export", "fork", "--out", home / "policy.pt2")
    said("ls", "--json")
    for command in ("config", "logs", "events"):
        said(command, "fork"), said(command, "d")
    assert "opening with *** ***" in "".join(printed)
    assert MADE_UP not in "".join(printed)
    files = [*readable_by_others(home)]
    assert {"level1.json", "mlflow.db", "steering.json"} <= {path.name for path in files}
    assert [path for path in files if MADE_UP.encode() in path.read_bytes()] == []
    kept = (path for path in home.glob("[!.]*/**/*") if path.is_file())
    assert [path for path in kept if MADE_UP.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (
            "env HF_TOKEN=abc LR=3e-4 MAP=3s5z python t.py",
            "env HF_TOKEN=* LR=3e-4 MAP=3s5z python t.py",
        ),
        ("nice env -i DB=aB3$made-up python t.py", "nice env -i DB=* python t.py"),
        ("python t.py --token made-up --max-token 5", "python t.py --token * --max-token 5"),
        (
            "env W=agent_0 OUT=outputs/run1 t --password -made-up",
            "env W=agent_0 OUT=outputs/run1 t --password *",
        ),
        ("python t.py --wandb-api-key=made-up", "python t.py --wandb-api-key=*"),
        (
            "python t.py db.password=made-up obs_key=state",
            "python t.py db.password=* obs_key=state",
        ),
        ("python t.py redis://:made-up@localhost", "python t.py redis://:*@localhost"),
        ("python t.py sk-madeup0123456789abcdef", "python t.py *"),
        ("python t.py --credentials my.json", "python t.py --credentials my.json"),
    ],
)
def test_a_command_is_stored_without_its_secrets_and_runs_with_them(typed, stored):
    command = compose_external(typed.split())[1]["command"]
    assert STAND_IN.sub("*", " ".join(command)) == stored
    assert reveal(command) == typed.split()


def test_a_shell_line_and_a_config_hide_theirs_too(home, monkeypatch):
    line = "export API_KEY=made-up-1; t --password 'a made-up-2' -H 'Bearer made-up-23456789'"
    assert MADE_UP not in str(compose_external(["sh", "-c", line])[1])
    monkeypatch.setenv("T", "made-up-3")
    setup = "launcher.setup=['export HF_TOKEN=made-up-4']"
    config = compose(["launcher=slurm", setup, "task.kwargs={auth:{token:${oc.env:T}}}"])
    assert MADE_UP not in str(config.plain())
    odd = "{password:73519284610,auth:[bob,made-up-5],secret_key:/made-up-6}"
    assert not re.search("made|735", str((other := compose([f"task.kwargs={odd}"])).plain()))
    assert other.task.arguments["password"] == 73519284610
    assert config.task.arguments["auth"] == {"token": "made-up-3"}

    for path in (home / ".secrets").iterdir():
        assert path.stat().st_mode & 0o777 == 0o600
        path.unlink()
    with pytest.raises(MarltuiError, match="Copy that file from the home where"):
        config.task.arguments  # noqa: B018


def test_a_secret_that_a_release_stored_isnt_printed():
    for name in "ab":
        run = stored_run(name, [{"frames": 1, "return/red": 1}])
        command = ["env", f"API_TOKEN={MADE_UP}{name}", "python", "t.py"]
        run.write_launch_config(values := run.config() | {"command": command})
        run.write_config(values)
        run.write_manifest(run.manifest().model_copy(update={"command": command}))
    assert MADE_UP not in marltui("compare", "a", "b").stdout + marltui("config", "a").stdout


@pytest.mark.parametrize(
    ("name", "text", "holds"),
    [
        (".env.local", "", True),
        ("client_secret.json", "", True),
        ("id_ed25519", "", True),
        ("site.ini", "[db]\npassword = made-up\n", True),
        ("site.json", '{"apiKey": "made-up"}', True),
        ("key.txt", "-----BEGIN RSA PRIVATE KEY-----\nmadeup", True),
        ("log.py", 'os.environ["WANDB_API_KEY"] = "made-up"', True),
        ("log.py", 'key = os.environ["WANDB_API_KEY"]', False),
        ("board.py", 'self.token = "circle"\nsecret = "treasure"', False),
        ("key_door.json", '{"obs_key": "observation", "token": 1234567}', False),
        ("rules.py", 'ACTION_PASS = "pass_ball"\nRED_TOKEN = "red_coin"', False),
        ("game.yaml", "token: red_coin\npassword: ${oc.env:PASSWORD}", False),
        ("s.py", 'DB_PASSWORD = os.getenv("X", "made-up")', True),
        ("s.py", 'os.environ.setdefault("WANDB_API_KEY", "made-up")', True),
        ("s.py", 'API_TOKEN: Final = (\n    "made up (2x!)"\n)', True),
        ("s.yaml", "password: 84629173551", True),
        ("s.xml", "<password>made-up</password>", True),
        ("tokens.txt", "red\nblue", False),
    ],
)
def test_credentials_are_told_from_a_games_files(name, text, holds, tmp_path):
    (tmp_path / name).write_text(text)
    assert holds_credentials(tmp_path / name) is holds


def test_a_fork_of_a_private_run_is_private_and_so_is_a_link_to_its_weights(start_run):
    brief = ["experiment.max_n_iters=1", "experiment.compile_env=false", NO_FINAL]
    (run := api.Run(start_run(*brief).path)).wait()
    run.path.chmod(0o700)
    fork = run.fork("experiment.max_n_iters=2")
    other = start_run("init_from=tiny", *brief, name="other")
    [source] = other.path.glob("sources/*")
    modes = [x.stat().st_mode & 0o777 for x in (fork.path, other.path, source)]
    assert modes == [0o700, 0o755, 0o700]


def test_a_trainers_live_setting_can_be_a_secret(home):
    code = "track.setting('api_key', 'made-up-1', print)\nwhile True: track.log({})"
    (script := home.with_name("t.py")).write_text(f"import marltui_track as track\n{code}")
    marltui("exec", "--name", "a", "--detach", "--", sys.executable, script)
    (run := api.Run("a")).wait(iteration=1)
    assert MADE_UP not in marltui("set", "a", "api_key=made-up-2").stdout
    run.stop()
    assert "***" in marltui_json("logs", "a")
    assert [x for x in readable_by_others(home) if MADE_UP.encode() in x.read_bytes()] == []
