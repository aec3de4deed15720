"""`decide`: the rows themselves, with the decision on each."""

from clframe._metrics.label_free import TOTAL_ALERTS
from clframe._metrics.registry import Asked
from clframe._spec.models import deciding
from clframe._spec.plan import Slicing
from clframe._spec.schema import DECISIONS
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table
from clframe._tables.call import Call
from clframe._tables.metric_spec import MetricSpec
from clframe.errors import SchemaError, listing


def decide(call: Call, slices: SlicingArguments, threshold: ThresholdArguments) -> Table:
    if not threshold.at:
        # A row's own decision does not depend on its unit.
        call = call.without("unit")
    slicing = slices.resolve(call)
    models = call.models(lambda own: deciding(own, slicing, threshold))
    added = DECISIONS if call.has_labels else DECISIONS[:2]
    # Most engines take "Alert" for "alert".
    if taken := [name for name in map(str, call.source.names) if name.casefold() in added]:
        names = {name: f"{name}_before" for name in taken}
        raise SchemaError(
            f"decide adds the columns {listing(added)}, and the frame has {listing(taken)} "
            f"already. Drop or rename what it has, in polars with `df = df.rename({names})`."
        )
    spec = MetricSpec([Asked("total_alerts", TOTAL_ALERTS)] if not call.has_labels else [])
    request = call.request(slicing if threshold.at else Slicing(), models, spec)
    return call.frame.decide(request, added)
