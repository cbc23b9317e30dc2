"""The coding agent: a conversation with a local model, in a tree with its model server and tool servers.

The command line, the preset files and the prompt templates are its interface. Nothing here is public.
"""
