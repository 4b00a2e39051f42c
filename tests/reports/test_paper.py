"""Tables and figures for a paper."""

import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from marltui.errors import UsageError
from marltui.reports import figure, paper, statistics
from marltui.reports.comparison import compare
from tests.reports.support import seeds

ODD = "[ours] 100% lr_2 & $x^2$ #1 γ~\\{"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    runs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MARLTUI_HOME", str(tmp_path_factory.mktemp("paper")))
        for task, scale in (("simple_tag", 1), ("balance", 100)):
            runs += seeds(f"a{scale}", [scale, 2 * scale, 6 * scale], f"task=vmas/{task}")
            runs += seeds(f"b{scale}", [4 * scale] * 3, f"task=vmas/{task}", "experiment.lr=0.01")
        report = compare(runs, "return/red")
    return report.with_names([f"A={ODD}", "lr=0.01=Fast", "return/red=Wins"])


def test_aggregates_and_profiles_are_rliables():
    strata = [np.array([[0.1, 0.2, 0.9]]), np.array([[0.5, 0.7, 0.6]]), np.array([[1.2, 1, 0.8]])]
    np.testing.assert_allclose(statistics.aggregates(strata), [[0.6, 0.7, 2 / 3, 3.2 / 9]])
    np.testing.assert_allclose(statistics.profile(strata)[0, ::20], [1, 6 / 9, 1 / 9])


def test_markdown_has_a_row_for_each_variant_and_a_column_for_each_task(report):
    assert paper.markdown(report, "Ours").splitlines() == [
        "Ours. Interquartile mean of Wins in training at 200 frames, over 3 seeds, with 95% "
        "intervals. Normalised scores go from 0, the lowest value seen on a task, to 1, the "
        "highest.",
        "",
        r"|  | vmas/simple\_tag | vmas/balance | 2 tasks, normalised |",
        "| --- | --- | --- | --- |",
        r"| \[ours\] 100% lr\_2 \& \$x^2\$ \#1 γ\~\\{ | 3.00 [-3.49, 9.49] | 300 [-349, 949] | "
        "0.458 [0.000, 1.000] |",
        "| Fast | **4.00** [4.00, 4.00] | **400** [400, 400] | **0.667** [0.667, 0.667] |",
    ]
    with pytest.raises(UsageError, match="Did you mean vmas/balance"):
        report.with_names(["vmas/balanse=Balance"])


def test_normalised_intervals_stay_in_their_range(report):
    standings = [x for result in report.results for x in result.standings]
    estimates = [x for standing in standings for x in standing.aggregates.values()]
    estimates += [x for y in report.results[-1].standings for x in (y.iqm, *y.curve)]
    assert (min(x.low for x in estimates), max(x.high for x in estimates)) == (0, 1)
    assert report.results[0].standings[1].iqm.low == pytest.approx(-3.49, abs=0.01)


def test_a_column_has_no_more_decimals_than_its_intervals_warrant():
    report = compare(seeds("a", [-1.001, 0, 1]), "return/red")
    row = paper.markdown(report, None).splitlines()[-1]
    assert re.fullmatch(r"\| as launched \| 0\.00 \[-2\.\d\d, 2\.\d\d\] \|", row)


def test_a_figure_says_what_its_lines_are_and_keys_bars_with_bars(report, monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda self, *_, **__: drawn.append(self))
    for plot in ("curves", "aggregate"):
        figure.save(report, Path("unwritten.png"), plot, 6.75)
    assert drawn[0].axes[0].get_ylabel() == "Wins\n(IQM, 95% interval)"
    legends = [each.legends[0] for each in drawn]
    assert [(len(x.get_lines()), len(x.get_patches())) for x in legends] == [(2, 0), (0, 2)]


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
