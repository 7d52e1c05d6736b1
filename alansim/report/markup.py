"""Text tables, formatted as plain text, Markdown, LaTeX, CSV or HTML."""

import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from alansim.experiments.writer import format_cell

_MAX_LATEX_ROWS = 40
"""The maximum number of rows per float, since a LaTeX float cannot span pages."""
_GREEK_LETTERS = """αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa
    λlambda μmu µmu νnu ξxi πpi ρrho σsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma
    ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega"""
_MATH_SYMBOLS = "±pm ×times ÷div ≤leq ≥geq ≈approx ≠neq ∞infty →rightarrow"
_LATEX_ESCAPES = {
    **{entry[0]: f"$\\{entry[1:]}$" for entry in f"{_GREEK_LETTERS} {_MATH_SYMBOLS}".split()},
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # \\ parses these as options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "†": r"\dag{}",
    '"': r"\texttt{\char34}",
    "−": "$-$",
    "–": "--",
    "\n": " ",
}


@dataclass(frozen=True, repr=False)
class ResultTable:
    """A table of formatted results. `print` renders it as text, and a notebook as HTML.

    Args:
        title: The caption.
        header: The column headings.
        rows: The cells of each row, with the same length as `header`.
        notes: The footnotes.

    Examples:
        >>> import alansim
        >>> table = alansim.run("bandwidth", "random", set={"epochs": 2}).table()
        >>> repr(table) == table.text()
        True
        >>> table.header[:3]
        ['rank', 'learner', 'sees']
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()

    def text(self) -> str:
        """Format the table as aligned plain text.

        Returns:
            The title, header, rows and notes, one per line.

        Raises:
            ValueError: A row and `header` differ in length.

        Examples:
            >>> import alansim
            >>> table = alansim.run("bandwidth", "random", set={"epochs": 2}).table()
            >>> table.text().splitlines()[0]
            'Performance on bandwidth'
        """
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        rows = self.header, ["-" * width for width in widths], *self.rows
        lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
        return "\n".join([self.title, *lines, *self.notes])

    def markdown(self) -> str:
        """Format the table as GitHub Flavored Markdown.

        Returns:
            The title, a pipe table and the notes, with special characters escaped.

        Examples:
            >>> import alansim
            >>> table = alansim.run("bandwidth", "random", set={"epochs": 2}).table()
            >>> table.markdown().splitlines()[0]
            '**Performance on bandwidth**'
        """

        def escape_text(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text).replace("\n", " ")

        rows = self.header, ["---"] * len(self.header), *self.rows
        lines = "\n".join(f"| {' | '.join(map(escape_text, row))} |" for row in rows)
        return "\n\n".join([f"**{escape_text(self.title)}**", lines, *map(escape_text, self.notes)])

    def latex(self) -> str:
        """Format the table as LaTeX. It requires booktabs, and scales to fit with graphicx.

        Returns:
            One `table*` float per 40 rows. The label is `tab:` followed by the title up to its
                first colon, as in `tab:service-on-outage`.

        Raises:
            ValueError: The rows differ in length.

        Examples:
            >>> import alansim
            >>> table = alansim.run("bandwidth", "random", set={"epochs": 2}).table()
            >>> "{tab:performance-on-bandwidth}" in table.latex()
            True
        """

        def escape_text(text: str) -> str:
            return re.sub(
                r"(?<![^ \]}])-(?=\d)", "$-$", text.translate(str.maketrans(_LATEX_ESCAPES))
            )

        def align_column(column: Sequence[str]) -> list[str]:
            """Escape the cells of `column`, and pad numbers to align their decimal points."""
            numbers = (re.match(r"(\d+)(\.\d+)?($| [±[*])", cell) for cell in column)
            widths = [len(number[1]) if number else 0 for number in numbers]
            pads = ["0" * (max(widths) - width) * (width > 0) for width in widths]
            cells = zip(pads, map(escape_text, column), strict=True)
            return [rf"\phantom{{{pad}}}" * bool(pad) + cell for pad, cell in cells]

        body = zip(*map(align_column, zip(*self.rows, strict=True)), strict=True)
        header, *rows = (" & ".join(row) + r" \\" for row in (map(escape_text, self.header), *body))
        label = "-".join(re.findall("[a-z0-9]+", self.title.partition(":")[0].lower()))
        lines = []
        for start in range(0, max(len(rows), 1), _MAX_LATEX_ROWS):
            lines += [
                r"\begin{table*}",
                rf"\caption{{{escape_text(self.title)}{' (continued)' * (start > 0)}.}}"
                + rf"\label{{tab:{label}}}" * (start == 0),
                r"\centering\footnotesize\tabcolsep=4pt\providecommand{\resizebox}[3]{#3}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{'l' * len(self.header)}}}",
                *(r"\toprule", header, r"\midrule", *rows[start : start + _MAX_LATEX_ROWS]),
                r"\bottomrule",
                r"\end{tabular}}",
                rf"\par\smallskip\parbox{{\linewidth}}{{{escape_text(' '.join(self.notes))}}}",
                r"\end{table*}",
            ]
        return "\n".join(lines)

    def csv(self) -> str:
        """Format the table as CSV.

        Returns:
            The header and rows. A cell that a spreadsheet would evaluate as a formula is prefixed
                with an apostrophe.

        Examples:
            >>> import alansim
            >>> table = alansim.run("bandwidth", "random", set={"epochs": 2}).table()
            >>> table.csv().startswith("rank,learner,sees,")
            True
        """
        buffer = io.StringIO()
        rows = (map(format_cell, row) for row in (self.header, *self.rows))
        csv.writer(buffer, lineterminator="\n").writerows(rows)
        return buffer.getvalue().removesuffix("\n")

    def html(self) -> str:
        """Format the table as HTML.

        Returns:
            A `div` element containing the table and the notes, with all text escaped.

        Examples:
            >>> import alansim
            >>> table = alansim.run("bandwidth", "random", set={"epochs": 2}).table()
            >>> "<td>random</td>" in table.html()
            True
        """

        def make_elements(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        body = "".join(f"<tr>{make_elements('td', row)}</tr>" for row in self.rows)
        caption = make_elements("caption", [self.title])
        head = f"{caption}<thead><tr>{make_elements('th', self.header)}</tr></thead>"
        # These classes stop MathJax in a notebook from parsing dollar signs.
        return (
            f'<div class="table tex2jax_ignore mathjax_ignore"><table>{head}'
            f"<tbody>{body}</tbody></table>{make_elements('p', self.notes)}</div>"
        )
