def print_table(rows: list[list[str]]) -> None:
    """Print Markdown, with figures to the right."""
    header, *body = rows
    for cells in [header, ["---"] + ["--:"] * (len(header) - 1), *body]:
        print("| " + " | ".join(cells) + " |")
    print()
