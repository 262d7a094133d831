"""Checks a search before it is launched, against itself and against what its sweep already holds."""

from __future__ import annotations

from rla.errors import ConfigError
from rla.runtime.extras import check_installed
from rla.sweep.distributions import Choice
from rla.sweep.folder import Launch, Sweep
from rla.sweep.recorded import masked, recorded_settings
from rla.sweep.search.journal import Journal
from rla.sweep.search.plan import Objective, Plan, search_name
from rla.sweep.search.result import latest_search, read_result
from rla.sweep.search.searcher import MAX_BAD_AT_FIRST
from rla.sweep.search.space import key_of
from rla.sweep.search.strategy import RACE, TEST
from rla.sweep.settings import Settings
from rla.sweep.space import Trial, trials_for
from rla.sweep.values import check_size

#: The settings that `rla sweep extend` can change in a search, apart from where it runs.
GROWING = ("grid", "random", "trials", "budget", "test_seeds")


def example_trial(settings: Settings) -> Trial:
    """Raises what is wrong with the settings."""
    plan = Plan.of(settings)
    if plan.sampler == "gp":
        for package in ("torch", "scipy"):
            check_installed(package, "--sampler gp")
    cell = plan.space.draw(plan.sample_seed, 0) | {"seed": plan.seeds[0]}
    (trial,) = trials_for(settings, [cell])
    check_size(plan.budget + plan.test_seeds, trial.command)
    values = [str(dimension.values) for dimension in plan.space.dimensions.values() if isinstance(dimension, Choice)]
    if any("\\x00" in text for text in values):
        raise ConfigError("A value holds a NUL character, which no command line can carry. Remove it.")
    if trial.params != cell or any(masked(settings, key) != getattr(settings, key) for key in GROWING[:3]):
        raise ConfigError(
            "A parameter of the search looks like a secret, and a search has to store its values. "
            "Put it in the command, or rename it."
        )
    return trial


def continuing(sweep: Sweep, settings: Settings, extends: bool) -> tuple[Settings, bool]:
    """The settings with which to go on, and whether they are those of an extension."""
    latest, result = latest_search(sweep), read_result(sweep)
    if not latest or not result:
        return settings, extends
    recorded = recorded_settings(latest)
    is_same_search = latest.search == search_name(settings)
    if result.winner and not is_same_search:
        raise ConfigError(
            f"The sweep {sweep.name!r} is a search over {', '.join(result.dimensions)}, with --style {recorded.style}. "
            "Keep that, or use another --name."
        )
    if result.winner and Objective.of(recorded) != Objective.of(settings):
        metric, direction, reduce, last = Objective.of(recorded)
        raise ConfigError(
            f"The sweep {sweep.name!r} has chosen its trials by --{direction} {metric} --reduce {reduce} "
            f"--last {last}. Keep that, or use another --name."
        )
    if is_same_search and latest.extends and not extends:
        # The first command, typed again, must not take back what was added since.
        typed = [launch for launch in sweep.launches() if launch.search == latest.search and not launch.extends]
        if typed and _growing(recorded_settings(typed[-1])) == _growing(settings):
            settings, extends = settings._replace(**{key: getattr(recorded, key) for key in GROWING}), True
    if is_same_search:
        _check_change_counts(latest, Plan.of(recorded), Plan.of(settings))
    return settings, extends


def _check_change_counts(latest: Launch, earlier: Plan, plan: Plan) -> None:
    """Once exploring is over, the old winner would be given as the answer to the new question."""
    before, after = _exploration(earlier), _exploration(plan)
    changed = [what for what in after if after[what] != before[what]]
    steps = [step for step in Journal(latest).read_new() if step.kind != TEST]
    is_spent = sum(len(step.trials) for step in steps) + len(plan.seeds) > plan.budget
    if changed and steps and (is_spent or (steps[-1].kind == RACE and steps[-1].budget == plan.budget)):
        raise ConfigError(
            f"The search {latest.sweep.name!r} has no trials left for new settings in a budget of {plan.budget:,}, "
            f"so a change of {changed[0]} would have no effect. Raise --budget too, or use another --name."
        )


def _exploration(plan: Plan) -> dict[str, object]:
    """What decides on new settings, in whichever order its values were typed."""
    values = {
        name: set(map(repr, dimension.values)) if isinstance(dimension, Choice) else dimension
        for name, dimension in plan.space.dimensions.items()
    }
    return {
        "its values": (values, set(map(key_of, plan.space.listed))),
        "--seeds": set(plan.seeds),
        "--sampler": plan.sampler,
        "--sample-seed": plan.sample_seed,
    }


def with_fresh_retries(launch: Launch, plan: Plan) -> Launch:
    """If a search gave up before anything had worked, the cause may have been a missing package or file."""
    result = read_result(launch.sweep)
    if not result or result.winner:
        return launch
    if sum(bool(trial.problem) for trial in result.trials) < min(MAX_BAD_AT_FIRST, plan.most_explored()):
        return launch
    return launch._replace(retries=launch.retries + len(launch.sweep.launch_files()))


def _growing(settings: Settings) -> list[object]:
    return [getattr(settings, key) or None for key in GROWING]
