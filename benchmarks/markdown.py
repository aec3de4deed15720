"""Results in the form that the docs hold them."""


def show(table):
    def spelt(value):
        return "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    header = [name.replace("_", " ") for name in table.columns]
    for row in [header, ["---"] * len(header), *table.rows()]:
        print("| " + " | ".join(map(spelt, row)) + " |")
    print(flush=True)
