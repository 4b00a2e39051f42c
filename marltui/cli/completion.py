"""`marltui completion`, and the answers that its scripts ask for.

Typer's own scripts aren't used: they put a space after `KEY=`, and in bash lose the key of a value.
"""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import typer

from marltui.cli.arguments import SWEEP_HELP
from marltui.errors import MarltuiError
from marltui.runs.home import all_runs, find_runs, sweep_names
from marltui.runs.run import Run

# Each script passes the line up to the cursor. Given no answer, the shell completes file names.
_SCRIPTS = {
    "bash": r"""
_marltui() {
    local line=${COMP_LINE:0:COMP_POINT} found
    local word=${line##*[[:space:]]}
    # Bash replaces only what follows the word's last = or @.
    local kept=${word%"$2"}
    COMPREPLY=()
    while IFS= read -r found; do
        [[ $found == *= ]] || found+=" "
        COMPREPLY+=("${found#"$kept"}")
    done < <(_MARLTUI_LINE=$line "$1" 2>/dev/null)
    [[ ${#COMPREPLY[@]} == 0 ]] || compopt -o nospace 2>/dev/null
}
complete -o default -F _marltui marltui
""",
    "zsh": r"""
_marltui() {
    local -a found
    found=(${(f)"$(_MARLTUI_LINE="${words[1,CURRENT-1]} $PREFIX" $words[1] 2>/dev/null)"})
    (( $#found )) || { _files; return }
    compadd -Q -S '' -- ${(M)found:#*=}
    compadd -Q -- ${found:#*=}
}
compdef _marltui marltui
""",
    "fish": r"""
function __marltui_complete
    set -l found (_MARLTUI_LINE=(commandline -cp) marltui 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path (commandline -ct)
    end
end
complete -c marltui -f -a '(__marltui_complete)'
""",
}


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(metavar="bash|zsh|fish")],
) -> None:
    """Print the script that completes commands, runs and config keys.

    Examples:
      marltui completion bash >> ~/.bashrc
      marltui completion zsh >> ~/.zshrc
      marltui completion fish > ~/.config/fish/completions/marltui.fish
    """
    print(_SCRIPTS[shell].strip())


def complete(app: typer.Typer, line: str) -> list[str]:
    """The words that the line's last word may become."""
    root: Any = typer.main.get_command(app)
    found: Iterable[str] = []
    with suppress(MarltuiError, OSError, ValueError):  # a line half typed can be wrong in any way
        _, *words, typed = shlex.split(line + "\0")
        typed = typed.removesuffix("\0")
        if not words:
            found = _flags(root) if typed.startswith("-") else root.commands
        elif words[0] in root.commands:
            found = _within(root.commands[words[0]], words[1:], typed)
        # A shell would put these on the line as they are, and anyone may have named a run's folder.
        return sorted({x for x in found if x.startswith(typed) and shlex.quote(x) == x})
    return []


def _within(command: Any, words: Sequence[str], typed: str) -> Iterable[str]:
    places = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in places and not each.is_flag]
    valued = {flag: option for option in options for flag in option.opts}
    pairs = zip(["", *words], words, strict=False)
    given = [word for before, word in pairs if before not in valued and not word.startswith("-")]
    if words and words[-1] in valued:
        parameter = valued[words[-1]]
    elif typed.startswith("-") or not places:
        return _flags(command)
    elif len(given) < len(places) or places[-1].nargs == -1:
        parameter = places[min(len(given), len(places) - 1)]
    else:
        return _flags(command)
    # The placeholder that `--help` shows for a parameter says what it takes.
    usage = parameter.metavar or parameter.get_help_record(typer.Context(command))[0]
    several = usage.startswith("RUN... ")  # the runs, and then the command's own words
    placeholder = "RUN" if several and not given else usage.rpartition(" ")[2].strip("[<>].")
    if placeholder in ("RUN", "RUN|FILE"):
        sweeps = sweep_names() if SWEEP_HELP in parameter.help else ()
        return ["last", *(run.id for run in all_runs()), *sweeps]
    # A sweep's first run stands for the others.
    run = find_runs(given[:1])[0] if given and places[0].metavar.startswith("RUN") else None
    return _values(placeholder, command.name, run, given, typed)


def _values(
    placeholder: str, command: str, run: Run | None, given: Sequence[str], typed: str
) -> Iterable[str]:
    if placeholder in ("OVERRIDE", "KEY=VALUE"):
        from marltui.config.composing.completion import overrides

        return overrides(typed, given, command, run.config() if run else None)
    if run and placeholder == "CHECKPOINT":
        return [saved.id for saved in run.checkpoints.saved()]
    if run and placeholder in ("G", "AGENT"):
        groups = run.progress().groups
        return groups if placeholder == "G" else [x for g in groups.values() for x in g.agents]
    return [word for word in placeholder.split("|") if word.islower() and word != placeholder]


def _flags(command: Any) -> list[str]:
    return ["--help", *(flag for each in command.params for flag in each.opts if flag[0] == "-")]
