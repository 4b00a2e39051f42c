"""Tables and figures for a paper."""

import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from marltui.errors import UsageError
from marltui.reports import figure, paper, statistics
from marltui.reports.comparison import compare
from tests.reports.support import seeds

ODD = "[ours] 100% lr_2 & $x^2$ #1 γ~\\{"


@pytest.fixture
def report():
    runs = []
    for task, scale in (("simple_tag", 1), ("balance", 100)):
        runs += seeds(f"a{scale}", [scale, 2 * scale, 6 * scale], f"task=vmas/{task}")
        runs += seeds(f"b{scale}", [4 * scale] * 3, f"task=vmas/{task}", "experiment.lr=0.01")
    return compare(runs, "return/red").with_names([f"A={ODD}", "lr=0.01=Fast", "return/red=Wins"])


def test_aggregates_and_profiles_are_rliables():
    strata = [np.array([[0.1, 0.2, 0.9]]), np.array([[0.5, 0.7, 0.6]]), np.array([[1.2, 1, 0.8]])]
    np.testing.assert_allclose(statistics.aggregates(strata), [[0.6, 0.7, 2 / 3, 3.2 / 9]])
    np.testing.assert_allclose(statistics.profile(strata)[0, ::20], [1, 6 / 9, 1 / 9])


def test_markdown_has_a_row_for_each_variant_and_a_column_for_each_task(report):
    assert paper.markdown(report, "Ours").splitlines() == [
        "Ours. Interquartile mean of Wins at 200 frames, over 3 seeds, with 95% bootstrap "
        "intervals.",
        "",
        r"|  | vmas/simple\_tag | vmas/balance | 2 tasks, normalised |",
        "| --- | --- | --- | --- |",
        r"| \[ours\] 100% lr\_2 \& \$x^2\$ \#1 γ\~\\{ | 3.00 [1.00, 6.00] | 300 [100, 600] | "
        "0.458 [0.208, 0.833] |",
        "| Fast | **4.00** [4.00, 4.00] | **400** [400, 400] | **0.667** [0.667, 0.667] |",
    ]
    with pytest.raises(UsageError, match="Did you mean vmas/balance"):
        report.with_names(["vmas/balanse=Balance"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_whatever_the_names(report, tmp_path):
    table = paper.latex(report, ODD)
    assert r"Fast & $\mathbf{4.00}$ {\scriptsize $[4.00, 4.00]$}" in table
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{start}\n{table}\n\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("plot", ["curves", "aggregate", "profile", "improvement"])
def test_a_figure_has_the_width_asked_for_the_users_words_as_text_and_no_caveat(
    report, tmp_path, plot
):
    figure.save(report, tmp_path / "a.svg", plot, 3.25, "A $title$")
    root = ElementTree.parse(tmp_path / "a.svg").getroot()
    words = " ".join(each.text for each in root.iter("{http://www.w3.org/2000/svg}text"))
    assert root.get("width") == "234pt"
    assert all(text in words for text in ("A $title$", "Fast", "100% lr_2"))
    assert "Too few seeds" in report.notes[0]
    assert "seeds" not in words
