"""Putting our components into the settings, without importing any of the project's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

PREFIX = "scrapy_rfc9309.components."
SET_UP = 'The whole set-up is ADDONS = {"scrapy_rfc9309.Addon": 100}.'
#: The paths that the add-on has added, which also shows that it has run.
ADDED = "_RFC9309_ADDED"


def path_of(component: Any) -> str:
    if isinstance(component, str):
        return component
    return f"{getattr(component, '__module__', '')}.{getattr(component, '__qualname__', '')}"


def is_ours(component: Any, name: str) -> bool:
    """Whether `component` is our class of that name, or its path."""
    if isinstance(component, type):
        return component.__name__ == name and component.__module__.startswith(f"{__package__}.")
    return bool(component == PREFIX + name)


def replace(settings: BaseSettings, name: str, value: object) -> None:
    settings.set(name, value, settings.getpriority(name) or 0)


def add(settings: BaseSettings, setting: str, name: str, order: int) -> None:
    """Add one of our components, unless the project has placed it.

    Of two components with the same order, Scrapy puts first the one that is listed first.
    """
    components = settings.getdict(setting)
    ours = {key: position for key, position in components.items() if is_ours(key, name)}
    if not ours:
        ours = {PREFIX + name: order}
        replace(settings, ADDED, [*settings.getlist(ADDED), PREFIX + name])
    replace(settings, setting, ours | components)


def check_enabled(settings: BaseSettings, setting: str, component: type) -> None:
    if not any(issubclass(each, component) for each in _enabled(settings, setting)):
        raise ValueError(
            f"{setting} disables {PREFIX}{component.__name__}, which scrapy_rfc9309.Addon needs. "
            f"{SET_UP}"
        )


def yield_to_subclass(settings: BaseSettings, setting: str, component: type) -> None:
    """Turn off a component that the add-on has added, if the project has one that extends it."""
    added = path_of(component).startswith("scrapy_rfc9309.") and (
        PREFIX + component.__name__ in settings.getlist(ADDED)
    )
    if added and any(
        each is not component and issubclass(each, component)
        for each in _enabled(settings, setting)
    ):
        raise NotConfigured


def _enabled(settings: BaseSettings, setting: str) -> Iterator[type]:
    """Call this only while Scrapy itself imports these components."""
    for key, order in settings.getdict(setting).items():
        if order is not None and isinstance(found := load_object(key), type):
            yield found


def has_foreign_middlewares(settings: BaseSettings) -> bool:
    return any(
        order is not None and not path_of(key).startswith(("scrapy.", "scrapy_rfc9309."))
        for key, order in settings.getwithbase("DOWNLOADER_MIDDLEWARES").items()
    )


def stand_in(settings: BaseSettings, setting: str, name: str) -> None:
    """Have Scrapy build our class for `setting`, and keep the project's own for it to extend."""
    if not is_ours(settings[setting], name):
        replace(settings, f"_RFC9309_FALLBACK_{setting}", settings[setting])
        replace(settings, setting, PREFIX + name)


def fallback(settings: BaseSettings, setting: str, default: str) -> Any:
    return load_object(settings[f"_RFC9309_FALLBACK_{setting}"] or default)


def extend(own: type, mixin: type) -> Any:
    """Return a subclass of the project's class, under its name, in which `mixin` comes first."""
    return type(own)(own.__name__, (mixin, own), {"__module__": own.__module__})
