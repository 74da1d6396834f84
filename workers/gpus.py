"""Keeps a Ray process off the GPUs that Ray gave to others."""

import os

import ray


def hide_gpus_unless_given() -> None:
    """Call this in an actor or a replica before anything touches CUDA. Outside Ray's workers it does nothing.

    Ray narrows `CUDA_VISIBLE_DEVICES` only for a process that asked for a GPU. Any other sees all of the node's.
    """
    if not ray.is_initialized():
        return
    context = ray.get_runtime_context()
    if context.get_actor_id() is not None and not context.get_accelerator_ids().get("GPU"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
