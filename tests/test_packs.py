"""Packing runs, importing them, and training them again."""

import gzip
import hashlib
import io
import json
import os
import shutil
import tarfile
from importlib import metadata
from pathlib import Path

import pytest

import marltui as api
from marltui.client.packs.importing import import_pack
from marltui.client.packs.packing import pack
from marltui.client.rerun import rerun
from marltui.errors import MarltuiError
from marltui.runs.home import all_runs, find_run, find_runs
from marltui.runs.trust import needs_trust, trust
from tests.cli.support import marltui_json
from tests.projects import BY_MODULE, OWN, history, make_project, wage_of
from tests.support import TINY, marltui
from tests.test_release import STORED, unpack  # noqa: F401

SHORT = [*TINY, "experiment.max_n_iters=1", "experiment.final_episodes=0"]
SECRET, OTHER = "made-up-9f8e7d6c", "made-up-1a2b3c4d"
CASES = sorted(f"{x.parent.name}/{x.name.partition('.')[0]}" for x in STORED.glob("*/*.tar.xz"))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "paper.pack"


@pytest.fixture
def stored(unpack):  # noqa: F811
    return unpack


def members(file):
    with tarfile.open(file) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive}


def rewrite(file, change=lambda files: None, index=lambda index: None, link=None):
    """With checksums that fit whatever was changed."""
    files = members(file)
    listing = json.loads(files.pop("pack.json"))
    change(files)
    listing["files"] = {
        name: {"size": len(x), "sha256": hashlib.sha256(x).hexdigest()} for name, x in files.items()
    }
    index(listing)
    with tarfile.open(file, "w:gz") as archive:
        for name, content in {"pack.json": json.dumps(listing).encode(), **files}.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            if name == link:
                member.type, member.linkname, member.size = tarfile.SYMTYPE, "../../outside", 0
            archive.addfile(member, io.BytesIO(content))


def test_a_pack_alone_compares_evaluates_and_reruns_the_same(tmp_path, home, file, monkeypatch):
    monkeypatch.chdir(project := make_project(tmp_path / "project"))
    own = [*OWN, BY_MODULE, "experiment.max_n_iters=2", "experiment.final_episodes=2"]
    api.launch(*own, "seed=7", name="source").wait()
    marltui("launch", "-m", *own, "init_from=source", "seed=0,1", "--name", "s")
    (run := api.Run("s-1")).share(False)
    run.resume("experiment.max_n_iters=4", "experiment.lr=0.01")
    run.wait()
    (run.path / "evaluations").mkdir(exist_ok=True)
    (run.path / "evaluations/hard.json").write_text('{"episodes": 3}')
    table, score = marltui("compare", "s").stdout, run.evaluate(episodes=2)
    histories = [history("s-0"), history("s-1")]
    identities = [each["identity"] for each in marltui_json("status", "s")]
    assert marltui_json("pack", "s", "--out", file)["runs"] == ["s-0", "s-1"]
    [setting] = json.loads(members(file)["s-0/provenance.json"])["settings"]
    assert setting["installed"]["pydantic"] == metadata.version("pydantic")

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    shutil.rmtree(home)
    imported = marltui_json("import", file)
    assert [(x["identity"], x["sweep"]) for x in imported] == [(x, "s") for x in identities]
    assert marltui("compare", "s").stdout == table
    assert json.loads((home / "s-1/evaluations/hard.json").read_text()) == {"episodes": 3}
    for words in (
        ["eval", "s-1"],
        ["rerun", "s-1"],
        ["launch", "--config", home / "s-1/config.yaml"],
    ):
        assert "which came in a pack" in marltui(*words, expect=1).stderr
    assert marltui_json("eval", "s-1", "--episodes", 2, "--trust") == score

    shutil.rmtree(home)
    shutil.rmtree(tmp_path / "state")
    said = marltui("rerun", file, "--name", "again", "--wait").stderr
    assert "The packages and the hardware are the same" in said
    assert [history("again-0"), history("again-1")] == histories
    assert [len(each) for each in histories] == [2, 4]
    assert wage_of("again-1") == 1.5
    assert not [*home.glob(".unpacked*")]


@pytest.mark.parametrize("case", CASES)
def test_what_a_release_stored_comes_out_of_a_pack_as_it_went_in(stored, home, file, case):
    def seen():
        fields = {"id", "identity", "iteration", "sweep", "swept", "changes", "groups", "parent"}
        return [
            (x.status().model_dump(include=fields), x.config(), api.Run(x.id).metrics())
            for x in all_runs()
        ]

    stored(case)
    before = seen()
    pack(all_runs(), file)
    assert not any("replay-" in name or "log.txt" in name for name in members(file))
    shutil.rmtree(home)
    import_pack(file)
    assert str(seen()) == str(before)
    assert all(run.status().state.ended for run in all_runs())


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("7eb8ce9/own_code", "own-code"),
        ("7eb8ce9/opponents", "hunter"),
        ("80ac300/steered", "steered"),
    ],
)
def test_a_released_run_is_rerun_from_its_pack(stored, home, file, case, name):
    stored(case)
    before, changes = history(name), find_run(name).progress().changes
    pack([find_run(name)], file)
    shutil.rmtree(home)
    assert "marltui from 0." in marltui("rerun", file, "--name", "again").stderr
    for row, old in zip(history("again"), before, strict=True):  # with today's corrections
        assert row["frames"] == old["frames"]
        assert row.keys() >= {key for key in old if key.startswith(("loss/", "reward/"))} != set()
    assert [x.command for x in find_run("again").progress().changes] == [x.command for x in changes]


def test_an_imported_run_goes_on_without_its_replay(home, file):
    api.launch(*SHORT, "algorithm=iql", name="off").wait()
    assert [*home.glob("off/checkpoints/*/replay-*")]
    pack(all_runs(), file)
    shutil.rmtree(home)
    import_pack(file)
    assert not [*home.glob("off/checkpoints/*/replay-*")]
    (run := api.Run("off")).resume("experiment.max_n_iters=2")
    assert (run.wait()["state"], len(run.metrics())) == ("finished", 2)


def test_a_rerun_of_a_fork_ends_where_that_did_and_takes_overrides(home):
    (parent := api.launch(*SHORT, name="parent")).wait()
    fork = parent.fork("experiment.max_n_iters=1000", "experiment.lr=0.01", name="fork")
    fork.wait(iteration=3)
    fork.stop()
    provenance = json.loads((path := fork.path / "provenance.json").read_text())
    provenance["settings"][0]["installed"]["pydantic"] = "1.0"
    provenance["settings"][0]["hardware"]["GPUs"] = "H100"
    path.write_text(json.dumps(provenance))

    said = marltui("rerun", "fork", "--name", "again").stderr
    assert f"pydantic from 1.0 to {metadata.version('pydantic')}" in said
    assert "GPUs from H100 to" in said
    assert history("again") == history("fork")
    short = marltui_json("rerun", "fork", "seed=3", "experiment.max_n_iters=2")
    config = find_run(short["id"]).config()
    assert (short["iteration"], config["seed"], config["experiment"]["lr"]) == (2, 3, 0.01)


@pytest.mark.parametrize(
    ("case", "name", "why"),
    [
        ("7eb8ce9/steered", "forked", "changed experiment.gamma at iteration 2"),
        ("7eb8ce9/trial", "tried.try1", "changed seed at iteration 2"),
        ("7eb8ce9/external", "external", "a trainer of your own"),
        ("80ac300/imported", "imported", "BenchMARL's logs"),
    ],
)
def test_what_cant_be_repeated_is_refused(stored, case, name, why):
    stored(case)
    count = len(all_runs())
    with pytest.raises(MarltuiError, match=why):
        rerun(name, [], None)
    assert len(all_runs()) == count


def test_no_secret_that_a_release_stored_gets_into_a_pack(stored, home, file):
    def edit(path, old, new):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    stored("7eb8ce9/unequal")
    stored("7eb8ce9/external")
    run, saved = find_run("unequal"), find_run("unequal").checkpoints.newest()
    for values, write in (
        (run.config(), run.write_config),
        (run.launch_config(), run.write_launch_config),
    ):
        write(values | {"task": values["task"] | {"kwargs": {"api_key": SECRET}}})
    steering = json.loads((path := saved.path / "steering.json").read_text())
    steering["config"]["task"]["kwargs"] = {"api_key": SECRET}
    path.write_text(json.dumps(steering))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    edit(saved.path / "checkpoint.json", saved.checksums["steering.json"], digest)
    edit(run.path / "run.json", '"launch"', f'"launch", "task.kwargs={{api_key:{SECRET}}}"')
    [copy] = run.path.glob("code/*/")
    (copy / ".env").write_text(f"TOKEN={OTHER}")
    (copy / "dump.txt").write_text(f"called with {SECRET}")
    run.log_path.write_text(SECRET)
    run.say("failed", f"The server refused {SECRET} and {OTHER}")
    external = find_run("external")
    command = ["env", f"ANY={OTHER}", *external.manifest().command]
    external.write_manifest(external.manifest().model_copy(update={"command": command}))
    external.write_config(external.config() | {"command": command})
    external.write_launch_config(external.config())

    notes = " ".join(pack(all_runs(), file).notes)
    assert ".env is left out" in notes
    assert "dump.txt is left out" in notes
    assert b"made-up" not in gzip.decompress(file.read_bytes())
    for each in all_runs():
        shutil.rmtree(each.path)
    import_pack(file)
    stand_in = find_run("unequal").config()["task"]["kwargs"]["api_key"]
    assert (home / ".secrets" / stand_in.lstrip("*")).read_text() == SECRET
    find_run("unequal").checkpoints.newest().verify()


def test_a_pack_and_its_runs_are_no_more_readable_than_their_originals(stored, home, file):
    stored("7eb8ce9/own_code")
    earlier = os.umask(0o022)
    try:
        pack(all_runs(), file)
        assert file.stat().st_mode & 0o777 == 0o644
        next(home.glob("*/code/*/plateau.py")).chmod(0o640)
        pack(all_runs(), file)
        assert file.stat().st_mode & 0o777 == 0o640
        [(run, _)] = import_pack(file, "copy")
    finally:
        os.umask(earlier)
    assert {x.stat().st_mode & 0o777 for x in (run.path, *run.path.rglob("*"))} == {0o750, 0o640}


def test_importing_again_is_harmless_and_takes_no_other_runs_name(stored, home, file):
    stored("80ac300/sweep")
    pack(find_runs(["sweep"]), file)
    (home / "sweep-0").rename(home / "renamed")
    shutil.rmtree(home / "sweep-1")
    assert [run.id for run, _ in import_pack(file)] == ["renamed", "sweep-1", "sweep-2"]
    assert all(note for _, note in import_pack(file))

    shutil.rmtree(home)
    stored("80ac300/dico")
    (home / "dico").rename(home / "sweep-2")
    assert "has the name sweep-2" in marltui("import", file, expect=2).stderr
    assert [run.id for run in all_runs()] == ["sweep-2"]
    assert [run.sweep() for run, _ in import_pack(file, "theirs")] == ["theirs"] * 3


def test_trust_in_one_pack_is_none_in_another_with_the_same_identity(stored, home, file):
    stored("7eb8ce9/own_code")
    pack(all_runs(), file)
    [(first, _)] = import_pack(file, "first")
    assert needs_trust(first)
    trust(first)
    claimed = json.dumps(first.manifest().model_dump()).encode()
    code = next(name for name in members(file) if name.endswith("plateau.py"))
    rewrite(file, lambda files: files.update({code: b"", "own-code/run.json": claimed}))
    [(second, _)] = import_pack(file, "second")
    assert (needs_trust(first), needs_trust(second)) == (False, True)


def adding(name, content=b"x", **more):
    return lambda file: rewrite(file, lambda files: files.update({name: content}), **more)


def listing(**entry):
    return lambda file: rewrite(file, index=lambda x: x["files"]["steered/run.json"].update(entry))


def flipped(file):
    data = bytearray(file.read_bytes())
    for place in range(len(data) // 2, len(data) // 2 + 8):  # one bit may unpack to the same
        data[place] ^= 0xFF
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda x: x.write_bytes(x.read_bytes()[:-3]), "cut short"),
        (lambda x: x.write_bytes(x.read_bytes()[:9000]), "cut short"),
        (lambda x: x.write_text("hello"), "isn't a pack"),
        (flipped, "damaged"),
        (lambda x: rewrite(x, index=lambda y: y.update(format_version=2)), "Upgrade marltui"),
        (lambda x: rewrite(x, index=lambda y: y.update(runs=[".."])), "no run can have"),
        (
            lambda x: rewrite(x, lambda files: files.pop("steered/config.yaml")),
            "damaged, in steered/",
        ),
        (listing(size=2**40), "oversized"),
        (listing(size=1), "isn't as it is listed"),
        (listing(sha256="0"), "another checksum"),
        (adding("steered/run.json", b'{"format_version": 3}'), "Upgrade marltui"),
        (adding("steered/code/launched.json", b'{"id": "../.."}'), "damaged, in steered/code"),
        (adding("steered/code/../../../outside"), "outside its runs"),
        (adding("../outside"), "outside its runs"),
        (adding("steered/code/x", link="steered/code/x"), "is a link"),
        (adding("steered/commands/1.json"), "no part of a run"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_nothing(stored, home, file, spoil, why):
    stored("7eb8ce9/steered")
    pack(all_runs(), file)
    shutil.rmtree(home)
    spoil(file)
    with pytest.raises(MarltuiError, match=why):
        import_pack(file)
    assert [*home.iterdir()] == []
    assert not Path(home.parent, "outside").exists()
