"""Results in the form that the docs hold them."""


def show(table):
    def format_cell(value):
        return "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    header = [name.replace("_", " ") for name in table.columns]
    for row in [header, ["---"] * len(header), *table.rows()]:
        print("| " + " | ".join(map(format_cell, row)) + " |")
    print(flush=True)
