"""Enough of GitHub's runner to run the action's shell steps, and a pull request for it to run on."""

import os
import re
import subprocess
from types import SimpleNamespace

import yaml
from support import REPOSITORY

ACTION = REPOSITORY / ".github" / "actions" / "loop"
DEFINITION = yaml.safe_load((ACTION / "action.yml").read_text())
ALWAYS = "always() && steps.prepare.outcome == 'success'"

POLICY = """\
version = 1
[tools.read_repo_file]
id = 1
description = "Read."
profile = "{profile}"
argv = ["{program}", "{{path}}"]
args.path = {{ type = "path", access = "read" }}
"""


def pull_request(project, profile="reader"):
    """Commits a base, and a branch whose policy runs echo in place of cat. Returns the base's hash."""
    project.write("README.md", "hello\n")
    project.write("jailbind.toml", POLICY.format(profile=profile, program="cat"))
    project.write("jails/read.toml", 'extends = "reader"\n')
    project.git("init", "-q", "-b", "main")
    project.git("add", ".")
    project.git("commit", "-qm", "Base")
    project.git("switch", "-qc", "change")
    project.write("jailbind.toml", POLICY.format(profile=profile, program="echo"))
    project.write("jails/read.toml", 'extends = "process"\n')
    for module in ("jailbind", "venv", "pip"):
        project.write(f"{module}.py", "raise SystemExit('the checkout was imported')")
    project.git("add", ".")
    project.git("commit", "-qm", "Change")
    return project.git("rev-parse", "main").strip()


def run_action(project, base, inputs, env=(), action=ACTION):
    context = {"github.event.pull_request.base.sha": base}

    def expand(text):
        def value(match):
            return next(filter(None, (context.get(name.strip()) for name in match[1].split("||"))), "")

        return re.sub(r"\$\{\{(.*?)\}\}", value, text)

    assert inputs.keys() <= DEFINITION["inputs"].keys()
    for name, declared in DEFINITION["inputs"].items():
        context[f"inputs.{name}"] = inputs[name] if name in inputs else expand(declared["default"])
    summary, outputs = project.outside / "summary", project.outside / "outputs"
    summary.write_text("")
    given = {"RUNNER_TEMP": project.outside, "GITHUB_ACTION_PATH": action}
    given |= {"GITHUB_STEP_SUMMARY": summary, "GITHUB_OUTPUT": outputs, **dict(env)}
    job = SimpleNamespace(failed=[], printed="", upload=None)
    for step in DEFINITION["runs"]["steps"]:
        assert step.get("if", ALWAYS) == ALWAYS
        if "prepare" in job.failed or (job.failed and "if" not in step):
            continue
        if "uses" in step:
            job.upload = expand(step["with"]["path"])
            continue
        outputs.write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=project.root / expand(step.get("working-directory", ".")),
            env={**os.environ, **given, **{name: expand(text) for name, text in step["env"].items()}},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        job.printed += done.stdout
        job.failed += [step["id"]] if done.returncode else []
        for line in outputs.read_text().splitlines():
            name, _, value = line.partition("=")
            context[f"steps.{step['id']}.outputs.{name}"] = value
    job.summary = summary.read_text()
    job.outputs = {name: expand(output["value"]) for name, output in DEFINITION["outputs"].items()}
    return job
