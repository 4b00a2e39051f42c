"""Recognising credentials: by the name of a setting or a file, and by how they are spelled."""

import re
from collections.abc import Callable
from pathlib import Path

_WORD = (
    r"(?:passw(?:or)?d|passphrase|secret|credentials?"
    r"|(?<!pad_)(?<!bos_)(?<!eos_)(?<!unk_)(?<!mask_)(?<!start_)(?<!stop_)(?<!end_)token"
    r"|(?:api|access|secret|private|auth|license|app|wandb|ssh|signing)[_-]?key(?:_id)?"
    r"|(?<![a-z])auth(?:orization)?|(?:db|user|admin|smtp|mail|ftp|pg)_?(?:pass|pwd?)|webhook(?:[_-]?url)?)"
)
_NAME = re.compile(rf"(?i){_WORD}$")
# Credentials that say what they are. The part that is secret is each pattern's one group.
_SPELLED = re.compile(
    r"://[^\s/:@]*:([^\s/@{}$<>]+)@"
    r"|(?i:\b(?:bearer|authorization: *(?:basic|token))) +([\w.~+/=-]{12,})"
    r"|(?<![\w/-])((?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|AKIA|AIza)"
    r"(?=[\w-]*\d)[\w-]{16,})"
    r"|hooks\.slack\.com/services/([\w/]+)"
    r"|(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)"
)
_ASSIGNED = re.compile(
    rf"""(?i)(?:{_WORD}(?:=|["'] *: *(?=["']))|--[\w-]*?{_WORD} +(?!--))"""
    r"""(?:"([^"$][^"]*)"|'([^']+)'|([^\s"'&;<$][^\s"'&;]*))"""
)
_SETTING = re.compile(r"(?i)[-+]?\d{1,5}(\.\d*)?(e-?\d+)?|true|false|none|null|")
# In a file: a name, and then its value.
_IN_SOURCE = re.compile(
    rf"""\b(\w{{0,40}}?(?i:{_WORD}))(?:["']?\]? *(?:: *[\w.\[\]]+ *=|[:=])|(?<=[A-Z])["'],)"""
    r"""[\s(]*(?:os\.\S+\(["']\w+["'], *)?[bru]?(?:"([^"\n]{6,})"|'([^'\n]{6,})')"""
)
_IN_DATA = re.compile(
    rf"""(?i)\b([\w-]{{0,40}}?{_WORD})(?:["']? *[:=] *|>)"""
    r"""(?:"([^"\n]{6,})"|'([^'\n]{6,})'|([^\s"'<(\[{$][^\s<,}]{5,}))"""
)
_REFERS_ELSEWHERE = re.compile(r"<.*>|\$\{.*|\$[A-Z_]+|\{.*\}|%.*|[A-Z]+(_[A-Z]+)+|\d{1,7}(\.\d*)?")
# Games have tokens and secrets too.
_MAY_BE_A_GAMES = re.compile(
    r"(?i)(?!.*(api|access|auth|bot|hf|git|slack|refresh|bearer|client|wandb)).*(token|secret)"
)
_WORDS = re.compile(r"(?i)[a-z]{1,12}([_ ][a-z]{1,12})?_?\d?")
_FILE = re.compile(
    r"(?i)\.env(rc|[._-].*)?|.*\.(env|pem|key|p12|pfx|jks|keytab|kdbx)|[._]netrc|\.(pypirc|npmrc|pgpass)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|kaggle\.json|.*service[_-]?account.*\.json"
    r"|(.*[._-])?(credentials?|creds|secrets?|token|passwords?|api[_-]?keys?)(\.(?!py$)\w+)?"
)
_FOLDERS = {".ssh", ".aws", ".gnupg", ".kube", ".docker", ".azure", ".secrets", "secrets", "gcloud"}
_SCANNED_BYTES = 2**20


def is_secret_name(name: str) -> bool:
    """True for a variable, option or key like `HF_TOKEN`, `--api-key` or `db.password`."""
    return bool(_NAME.search(name))


def could_be_secret(value: str) -> bool:
    """False for a small number or a switch, whatever its name."""
    return not _SETTING.fullmatch(value)


def replace_secrets(text: str, replacement: Callable[[str], str], named: bool = True) -> str:
    """Replaces secrets that are known by their looks, and if `named`, the X of `TOKEN=X`."""

    def replaced(match: re.Match[str]) -> str:
        start, end = (place - match.start() for place in match.span(match.lastindex or 0))
        secret = match[0][start:end]
        is_secret = could_be_secret(secret) or match.re is _SPELLED
        return match[0][:start] + (replacement(secret) if is_secret else secret) + match[0][end:]

    return _SPELLED.sub(replaced, _ASSIGNED.sub(replaced, text) if named else text)


def holds_credentials(file: Path) -> bool:
    return is_named_for_credentials(file) or without_credentials(file) is not None


def is_named_for_credentials(file: Path) -> bool:
    return bool(_FILE.fullmatch(file.name)) or (
        file.parent.name in _FOLDERS and file.suffix != ".py"
    )


def without_credentials(file: Path) -> str | None:
    """Returns the start of the file's text without its credentials, or None if it has none."""

    def blanked(match: re.Match[str]) -> str:
        name, value = match[1], match[match.lastindex or 0]
        is_a_games = _MAY_BE_A_GAMES.fullmatch(name) and _WORDS.fullmatch(value)
        return match[0] if is_a_games or _REFERS_ELSEWHERE.fullmatch(value) else name

    with file.open("rb") as stream:
        text = stream.read(_SCANNED_BYTES).decode("latin-1")
    rest = _SPELLED.sub("", (_IN_SOURCE if file.suffix == ".py" else _IN_DATA).sub(blanked, text))
    return None if rest == text else rest
