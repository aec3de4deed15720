"""`coverage`: how often the model answers at all."""

from clframe._metrics.definitions.counts import RECALL
from clframe._metrics.metric import AsBinary, Metric
from clframe._stats.populations import ALL_ROWS

COVERAGE = Metric(
    "coverage",
    "Rows that the model gave an answer for, with a label or without",
    RECALL.formula,
    "higher",
    population=ALL_ROWS,
    form=RECALL.form,
    saved_as=("total_scored",),
    of_classes=AsBinary(lambda classes: classes.first_class().of(ALL_ROWS), RECALL),
)
