"""What git or a coding agent would run outside the sandbox, if the program could write it."""

SUBMODULE = "git -c protocol.file.allow=always submodule add -q ~/lib third_party/deep/er/lib"


def test_gits_commands_are_kept_wherever_its_config_puts_them(box):
    box.write({".husky/_/h": "", ".husky/pre-commit": "", "scripts/push": "", "scripts/other": ""})
    box.write({"team config": "[include] path = more\n", "more": '[core]\r\n\thooksPath = ".husky/_"\r\n'})
    box.outside(
        f"git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m a; git init -q; {SUBMODULE};"
        "git config include.path '../team config'; ln -s ../../scripts/push .git/hooks/pre-push"
    )
    kept = [".husky/_/h", ".husky/pre-commit", "scripts/push", "'team config'", "more", "third_party/*/*/lib/.git"]
    stopped = [f"touch {name}" for name in (*kept, ".git/modules/*/*/*/lib/config")]
    working = ["touch scripts/other", "cd third_party/*/*/lib; git commit --allow-empty -m b"]
    assert box.succeeding(stopped + working) == working


def test_a_project_of_several_repositories(box):
    box.outside("git init -q a; git -C a config core.hooksPath .")
    working = ["cd a; touch b; git add b; git commit -m b"]
    assert box.succeeding(["git -C a config a.b c", "touch a/.git/hooks/a", "mv a b", *working]) == working


def test_what_would_divert_git_is_set_aside_and_new_settings_are_named(box):
    box.outside("git init -q")
    assert "review" not in box.run("touch a; git add a; git commit -m a; git worktree add b").stderr
    said = box.run(
        "echo ../c > .git/commondir; touch HEAD .mcp.json; mkdir .claude; touch .claude/settings.json"
    ).stderr
    assert "so review: ~/app/.claude/settings.json, ~/app/.mcp.json\n" in said
    assert "~/app/.git/commondir was made" in said and not (box.project / "HEAD").exists()
    assert box.outside("git rev-parse --git-common-dir; cat .git/commondir.refused-*") == ".git\n../c\n"


def test_what_an_agent_runs_is_kept_and_its_scripts_are_the_sandboxs_own(box):
    kept = [".mcp.json", ".claude/hooks/format.sh", "../.claude/statusline.sh"]
    snapshot = "../.claude/shell-snapshots/one.sh"
    box.write(dict.fromkeys([*kept, snapshot, ".claude/commands/a.md"], "as it was"))
    working = [f"echo > {name}" for name in (snapshot, ".claude/commands/a.md", "../.claude/history.jsonl")]
    assert box.succeeding([*(f"echo > {name}" for name in kept), *working], "--agent", "claude-code") == working
    assert (box.project / snapshot).read_text() == "as it was"
