"""A model in words: its equations, priors, reference levels and dropped rows."""

from bayeslm.factory.spec import Spec


def describe(spec: Spec) -> dict[str, list[str]]:
    """Lines of text, by section. An empty section is left out."""
    terms = [term.describe() for term in spec.terms if term.site.index == 0]
    fixed = [*dict.fromkeys(spec.coefficients.columns.terms), *(f"offset({text})" for text in spec.formula.offsets)]
    first, *coding = spec.likelihood.describe()
    equation = " + ".join([*fixed, *dict.fromkeys(lines[0] for lines in terms)]) or "0"
    sections = {
        "Model": [first, f"eta = {equation}", *(line for lines in terms for line in lines[1:]), *coding],
        "Priors": [
            f"{name} ~ {prior}" + " (default)" * (name in spec.book.defaults)
            for name, prior in spec.book.in_force.items()
        ],
        "Reference levels": [f"{name}: {level}" for name, level in _reference_levels(spec).items()],
        "Data": _rows(spec),
        "Notes": spec.notes,
    }
    return {title: lines for title, lines in sections.items() if lines}


def _reference_levels(spec: Spec) -> dict[str, str]:
    frame, names = spec.frame, spec.coefficients.columns.names
    factors = [frame.factor(text) for text in spec.formula.fixed.expressions if not frame.is_numeric(text)]
    return {factor.name: factor.levels[0] for factor in factors if f"{factor.name}[{factor.levels[0]}]" not in names}


def _rows(spec: Spec) -> list[str]:
    frame = spec.frame
    lines = [f"{len(frame):,} of {len(frame.source):,} rows used"]
    if spec.weights is not None:
        lines[0] += f", standing for {spec.nobs:,} by the frequency weights in {spec.weights}"
    if frame.missing:
        counts = ", ".join(f"{name} {count:,}" for name, count in frame.missing.items())
        lines.append(f"{len(frame.source) - len(frame):,} dropped. Missing values: {counts}")
    return lines


def as_text(sections: dict[str, list[str]]) -> str:
    return "\n".join(line for title, lines in sections.items() for line in (title, *(f"  {line}" for line in lines)))
