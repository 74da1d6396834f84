"""Late-interaction and learned-sparse search."""

from lateshard.indexing import telemetry

# Every other module is imported through this one, in drivers, workers and replicas alike.
telemetry.switch_off()
