"""`--dry-run`: the tasks that a session would run, with their variables filled in."""

from collections.abc import Iterator

from forwarder.errors import ConfigError
from forwarder.workflows import plans
from forwarder.workflows.language.evaluation import text
from forwarder.workflows.language.templates import Renderer
from forwarder.workflows.plans import Placed
from forwarder.workflows.project import Project


class _WithoutSecrets(Renderer):
    def secret(self, key: str) -> str:
        return "***"


class DryRun:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._after_a_request = False

    def lines(self, placed: Placed) -> Iterator[str]:
        operator = placed["task"].get("operator")
        try:
            plan = plans.make(placed, self._project)
            if operator in plans.ACTIONS:
                options = plans.operator_options(plan["placed"], _WithoutSecrets(plan["placed"]["variables"]))
                yield f"{placed['name']}  {operator}: {text(options.command).rstrip()}".replace(
                    "\n", "\n    "
                )
        except ConfigError as error:
            if not self._after_a_request or "'http'" not in error.message:
                error.location = error.location or placed["task"]["at"]
                raise
            yield f"{placed['name']}  (depends on a response)"
            return
        self._after_a_request |= operator == "http>"
        for name in plan["subtasks"]:
            yield from self.lines(plans.subtask(plan, name, {}))
        if check := placed["task"]["blocks"].get("_check"):
            yield from self.lines(plans.below(plan["placed"], "^check", check, {}))
