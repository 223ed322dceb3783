"""Users' text, made fit to show."""


def printable(text: str) -> str:
    r"""With escapes for what would act on a terminal, end or reverse the line, or be illegal in an image.

    Between double quotes, YAML reads them back.

    >>> print(printable("é\x00\u202e"))
    é\x00\u202e
    """
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, most: int = 28) -> str:
    """Names that differ tend to do so at their ends, so the middle goes.

    >>> shortened("portfolio.linear_newton", 12)
    'portf…newton'
    """
    text = printable(text)
    return text if len(text) <= most else f"{text[: (most - 1) // 2]}…{text[-(most // 2) :]}"
