import pytest

from rla.errors import ConfigError
from rla.integrations import capture_logging
from tests.support import PASSWORD


def test_records_reach_the_files_once_and_the_console_as_before(project):
    project.script("""
        import logging
        rla.integrations.capture_logging("debug")
        rla.integrations.capture_logging(format="%(levelname)s %(name)s %(message)s")
        log, apart = logging.getLogger("app"), logging.getLogger("apart")
        apart.propagate = False
        log.info("before the run")
        with rla.start("task", config={"REMOTE_SETTING": {"password": sys.argv[1]}}):
            log.debug("too fine")
            log.info("%d%% done", 5)
            apart.info("not propagated")
            log.info("signing in with %s", sys.argv[1])
            try:
                1 / 0
            except ZeroDivisionError:
                log.exception("went wrong")
            logging.basicConfig(format="later %(message)s")
            log.warning("careful")
            log.info("%d", "no number")
            rla.integrations.capture_logging(None)
            log.error("no longer")
    """)
    console = project.run(PASSWORD).stderr
    text, warnings = ((project.only_run().log_dir / name).read_text() for name in ("log.txt", "warn.txt"))
    assert text.count("INFO app 5% done\n") == text.count("INFO apart not propagated\n") == 1
    assert not any(words in text for words in ("before the run", "too fine", "no longer", PASSWORD))
    assert warnings.startswith("ERROR app went wrong\nTraceback") and warnings.endswith("WARNING app careful\n")
    assert console.startswith("went wrong\n") and "later careful\n" in console and "--- Logging error ---" in console


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["inof"], "Did you mean 'INFO'"), ([1.5], "a name, a number or None"), (["INFO", "plain"], "cannot be used")],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        capture_logging(*arguments)
