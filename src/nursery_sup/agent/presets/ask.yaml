# Answers questions about the code, and changes nothing.
tools: [files, git]
read_only: true
plan: false
checks: []
