"""The workspace's tools, by set. Each is an operation whose first parameter is the `Workspace`."""

from collections.abc import Mapping

from nursery_sup.control.table import Operations

from . import code, files, git, results, runs, search, snippets

TOOLSETS: Mapping[str, Operations] = {
    "files": Operations([files.read_file, search.search_files, files.edit_file, files.change_in_file]),
    "git": Operations([git.git_status, git.git_diff, git.git_commit, git.git_restore]),
    "code": Operations(
        [
            *(code.lint_code, code.format_code, code.fix_code),
            *(snippets.save_snippet, snippets.get_snippet, snippets.list_snippets),
            *(snippets.search_snippets, snippets.delete_snippet),
        ]
    ),
    "tests": Operations([runs.run_tests, results.list_test_runs, results.get_test_run]),
}
