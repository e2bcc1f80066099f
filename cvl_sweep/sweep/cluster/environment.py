"""Environment variables that Ray reads on import. This module must not import Ray."""

import os
import secrets


def configure_ray(*, local: bool) -> None:
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_CHDIR_TO_TRIAL_DIR="0",
        RAY_AIR_NEW_OUTPUT="0",
        RAY_DEDUP_LOGS="0",
        RAY_COLOR_PREFIX="0",
        RAY_SCHEDULER_EVENTS="0",  # An autoscaler at its node limit would flood the log.
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_GLOBAL_CHECKPOINT_S=str(10**9),  # The journal is the record, not Tune's snapshots.
        TUNE_MAX_PENDING_TRIALS_PG=str(10**6),  # `Round` limits the pending trials.
        TUNE_RESULT_BUFFER_LENGTH="1",
    )
    if local:
        os.environ.update(
            # Otherwise Ray listens on the interface that routes to the internet.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            # Loopback is open to the machine's other users.
            RAY_AUTH_MODE="token",
        )
        # Ray would wait for an idle worker on every core, and Tune uses none of them.
        os.environ.update(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0")
        # At Ray's low priority, any other job on a shared machine would starve the trials.
        os.environ.setdefault("RAY_worker_niceness", "0")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
