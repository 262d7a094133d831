"""stable-baselines3: `model.learn(total_timesteps, callback=RlaCallback("task"))`."""

from rla.runtime.extras import require as _require

_require("stable_baselines3", needed_by=__name__)

from rla.integrations.sb3.callback import RlaCallback  # noqa: E402
from rla.integrations.sb3.loading import load_policy  # noqa: E402
from rla.integrations.sb3.output import RlaOutput  # noqa: E402

__all__ = ["RlaCallback", "RlaOutput", "load_policy"]
