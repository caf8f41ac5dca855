"""Who is one patient. A person who became two would get half the promised privacy."""

import polars as pl


def trimmed(text: pl.Series) -> pl.Series:
    """`text` without invisible characters and stray spaces."""
    if not text.str.contains(r"[^!-~]").any():
        return text
    visible = text.str.normalize("NFKC").str.replace_all(r"\p{Cf}", "")
    return visible.str.replace_all(r"\s+", " ").str.strip_chars()


def as_whole_numbers(text: pl.Series) -> pl.Series:
    """`text` with each whole number that was written as a float, such as `7.0`, in plain digits."""
    if not text.str.contains(r"^\d+[.,eE]").any():
        return text
    cell = pl.first()
    # R writes 100000 as 1e+05.
    spelled_out = cell.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).cast(pl.String)
    whole = cell.str.replace(r"^(\d+)[.,]00?$|^(\d{4,})[.,]0+$", "${1}${2}")
    plain = pl.when(cell.str.contains(r"^[0-9](\.[0-9]+)?[eE]\+(0[0-9]|1[0-5])$")).then(spelled_out)
    return text.to_frame().select(plain.otherwise(whole)).to_series()


def canonical_form(patients: pl.Series) -> pl.Series:
    """The canonical form of each identifier. Two are one person exactly if their canonical forms are equal.

    It is blind to letter case, spaces, Unicode form, and a number's `+`, leading zeros and `.0`. It depends on
    the one cell alone: each test of the whole column here only skips a step that would change nothing.
    """
    if patients.str.contains(r"[^!-~]").any():
        lower = trimmed(patients).str.to_lowercase()
        patients = lower.str.replace_many([" ", "ß", "ς"], ["", "ss", "σ"]).str.normalize("NFKC")
    text = patients.str.to_lowercase()
    if text.str.contains(r"^\+|\.000").any():
        # `7,000` is left alone, since it is more often seven thousand.
        text = text.str.replace(r"^\+?(\d+)\.0+$|^\+(\d+(?:,0+)?)$", "${1}${2}")
    text = as_whole_numbers(text)
    return text.str.replace(r"^0+(\d+)$", "${1}") if text.str.starts_with("0").any() else text
