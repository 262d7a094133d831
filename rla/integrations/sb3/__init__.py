"""stable-baselines3: `model.learn(total_timesteps, callback=RlaCallback("task"))`."""

from rla.integrations.extras import need as _need

_need("sb3", "stable_baselines3")

from rla.integrations.sb3.callback import RlaCallback  # noqa: E402
from rla.integrations.sb3.output import RlaOutput  # noqa: E402

__all__ = ["RlaCallback", "RlaOutput"]
