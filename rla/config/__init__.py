"""The private settings: read from YAML or a dict, validated, and filled with defaults."""

from rla.config.schema import KINDS, VIEW_NAMES
from rla.config.settings import Config, ConfigSource, load_config

__all__ = ["KINDS", "VIEW_NAMES", "Config", "ConfigSource", "load_config"]
