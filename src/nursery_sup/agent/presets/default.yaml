# Writes code until the linter and the tests pass. Every other preset is laid over this one.
tools: [files, git, code, tests]
hidden_tools: ["*_snippet", "*_snippets", list_test_runs]
checks: [lint_code, run_tests]
temperature: 0.3
