"""The one place that stops dependencies from calling outside hosts."""

import os

SWITCHES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}


def switch_off() -> None:
    """Call before importing any of those libraries. A value that the user has set stays."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
