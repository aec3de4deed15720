"""Going back to the rows behind some sums, without fetching them.

Each record of sums knows its `record`, and so the keys that it was grouped by. Joining those to the
rows tells each row what has become of its record since: its slice, its class and its weight.
"""

from dataclasses import dataclass

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from clframe._backends.engines.dialect import Narwhals
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe._stats.curve import for_every_slice
from clframe._stats.records import Records


@dataclass(frozen=True, eq=False)
class RemoteRows:
    dialect: Narwhals
    rows: AnyFrame
    keys: pl.DataFrame
    """A row for each `record`."""
    weight: AnyExpr

    def joined(self, records: Records, **columns: Array) -> AnyFrame:
        """The rows of these records, with the position of theirs as `entry`, and these columns.

        A record that was split has `from_<column>` and `below_<column>`, of which null is no bound.
        """
        keys = [key.gather(records["record"]) for key in self.keys if key.n_unique() != 1]
        bounds = [c for c in records.frame if c.name.startswith(("from_", "below_")) and c.count()]
        own = (
            pl.Series(name, values)
            for name, values in {"entry": np.arange(len(records)), **columns}.items()
        )
        table = pl.DataFrame([*keys, *bounds, *own])
        rows = self.dialect.join_small(self.rows, table, [key.name for key in keys])
        within = [~nw.col("entry").is_null()]
        for column in bounds:
            side, name = column.name.split("_", 1)
            value, bound = nw.col(name), nw.col(column.name)
            within.append(bound.is_null() | (value >= bound if side == "from" else value < bound))
        return rows.filter(*within)

    def by_entry(self, rows: AnyFrame, count: int, **sums: AnyExpr) -> pl.DataFrame:
        """A row for each record, in order, with nulls if it has no rows."""
        found = self.dialect.fetch(rows.group_by("entry").agg(**sums))
        return for_every_slice(found.rename({"entry": "slice"}), count)


def as_records(sums: pl.DataFrame) -> pl.DataFrame:
    """With the weights as the engine has them, whatever they are scaled by later."""
    weight = pl.col("weight" if "weight" in sums else "n")
    amount = {"engine_amount": "total_amount"} if "total_amount" in sums else {}
    return sums.with_columns(engine_weight=weight, **amount)
