"""Where nvl keeps things unless told otherwise. The hooks import this without the rest of a run's spec."""

DEFAULT_STATE_DIR = "~/.local/state/nvl"
DEFAULT_VERDICT_FILE = "/run/nvl/verdict.json"
