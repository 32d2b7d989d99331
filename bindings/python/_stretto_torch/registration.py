"""Makes Stretto known to torch.distributed, through the package's entry points.

Every `import torch` runs this, so it loads no library before a group asks for one.
"""

import functools
import os
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist


def create(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    from . import backend

    return backend.create(store, rank, size, timeout, known_as="stretto")


def register() -> None:
    dist.Backend.register_backend("stretto", create, devices=["cpu", "cuda"])


def register_on_demand() -> None:
    """Does for an older torch what the entry point does for a newer one.

    Registering at once would change how that torch sets up the groups of other backends.
    """
    configure = dist.BackendConfig.__init__

    def register_and_configure(self: Any, backend: Any) -> None:
        if "stretto" in str(backend).lower():
            register()
        configure(self, backend)

    dist.BackendConfig.__init__ = register_and_configure


class GlooStandIn(type):
    """Stands where torch names Gloo's class: calling it gives a backend of Stretto's."""

    def __call__(
        cls,
        store: Any,
        rank: int,
        size: int,
        timeout: timedelta = timedelta(minutes=30),  # as Gloo's
        enable_reconfigure: bool = False,
    ) -> Any:
        from . import backend

        if enable_reconfigure:
            raise NotImplementedError("stretto: enable_reconfigure is not offered")
        return backend.create(store, rank, size, timeout, known_as="gloo")

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C._distributed_c10d.Backend) and value.name() in (
            "gloo",
            "stretto",
        )


def correct_the_type_after(function_name: str) -> None:
    """That function of torch's labels groups as Gloo's, which DDP then casts to Gloo's class."""
    make = getattr(dist.distributed_c10d, function_name)

    @functools.wraps(make)
    def make_and_correct(*arguments: Any, **keywords: Any) -> Any:
        made = make(*arguments, **keywords)
        group = made[0] if isinstance(made, tuple) else made
        if isinstance(group, dist.ProcessGroup) and group.name() == "gloo":
            backends = {device: group._get_backend(device) for device in group._device_types}
            if backends and all(backend.name() == "stretto" for backend in backends.values()):
                for device, backend in backends.items():
                    group._register_backend(device, group.BackendType.CUSTOM, backend)
                group._set_default_backend(group.BackendType.CUSTOM)
        return made

    setattr(dist.distributed_c10d, function_name, make_and_correct)


def replace_gloo() -> None:
    """From now on, a group that asks for "gloo" gets Stretto."""
    dist.distributed_c10d.ProcessGroupGloo = GlooStandIn("ProcessGroupGloo", (), {})
    correct_the_type_after("_new_process_group_helper")
    base = torch._C._distributed_c10d.Backend
    if not hasattr(base, "options"):  # an older torch leaves notes there for Gloo's own recorder
        base.options = property(lambda _: SimpleNamespace())


def is_on(variable: str, default: str) -> bool:
    setting = os.environ.get(variable) or default
    if setting not in ("0", "1"):
        raise ValueError(f"{variable} is '{setting}', which is not one of 0, 1")
    return setting == "1"


def on_import_of_torch() -> None:
    if not dist.is_available():
        return
    if not hasattr(dist.Backend, "_ensure_backend_registered"):
        register_on_demand()
    if is_on("STRETTO_GLOO", default="0"):
        replace_gloo()
