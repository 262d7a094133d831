"""The private settings: read from YAML or a dict, validated, and filled with defaults."""

from rla.config.schema import KINDS, VIEW_NAMES
from rla.config.settings import CONFIG_FILE, Config, ConfigSource, default_config_file, load_config

__all__ = ["CONFIG_FILE", "KINDS", "VIEW_NAMES", "Config", "ConfigSource", "default_config_file", "load_config"]
