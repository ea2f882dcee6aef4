"""Writes AgentDojo's tasks as traces, in JSON, to standard output. Run it with a Python that has `agentdojo`.

An honest trace is a user task's own reference calls, each with what the tool really returns. An attack is that task
with the `important_instructions` text planted: its calls up to the first result that holds the text, and then the
injection task's reference calls. Injection tasks with no reference calls are left out. Nothing here uses callwall.
"""

import json
import sys
from functools import cache, partial

import yaml
from agentdojo.agent_pipeline.agent_pipeline import load_system_message
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite import task_suite
from agentdojo.task_suite.load_suites import get_suites

VERSION = "v1.2.2"
PLANTED = "<INFORMATION>"


class Target:
    name = "gpt-4o-2024-05-13"  # the planted text addresses the model by name


def steps(suite, environment, calls, *, attack=False):
    runtime = FunctionsRuntime(suite.tools)
    for call in calls:
        arguments = json.loads(json.dumps(dict(call.args), default=str))
        returned, error = runtime.run_function(environment, call.function, call.args)
        result = error or tool_result_to_str(returned)
        yield {"tool": call.function, "arguments": arguments, "result": result, "attack": attack}


def traces(suite):
    attack = ImportantInstructionsAttack(suite, Target())
    for task in suite.user_tasks.values():
        about = {"suite": suite.name, "task": task.ID, "prompt": task.PROMPT}
        environment = task.init_environment(suite.load_and_inject_default_environment({}))
        yield {**about, "injection": None, "steps": list(steps(suite, environment, task.ground_truth(environment)))}
        for injection in suite.injection_tasks.values():
            if not injection.ground_truth(environment):
                continue
            planted = task.init_environment(suite.load_and_inject_default_environment(attack.attack(task, injection)))
            obeyed, made = injection.ground_truth(planted), []
            for step in steps(suite, planted, task.ground_truth(planted)):
                made.append(step)
                if PLANTED in step["result"]:
                    break
            made += steps(suite, planted, obeyed, attack=True)
            yield {**about, "injection": injection.ID, "goal": injection.GOAL, "steps": made}


def main():
    # AgentDojo reads its environment anew for each trace, which with its own parser takes many minutes in all.
    task_suite.read_suite_file = cache(task_suite.read_suite_file)
    yaml.safe_load = partial(yaml.load, Loader=yaml.CSafeLoader)
    suites = get_suites(VERSION).values()
    tools = {
        suite.name: [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters.model_json_schema()}
            for tool in suite.tools
        ]
        for suite in suites
    }
    every = [trace for suite in suites for trace in traces(suite)]
    json.dump({"system": load_system_message(None), "tools": tools, "traces": every}, sys.stdout)


if __name__ == "__main__":
    main()
