# What --diagnose uses. It only reads, whatever a preset says: the fix comes out as a diff.
tools: [files]
plan: false
limits: {steps: 20}
