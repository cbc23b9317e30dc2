"""Ways to run a tree from code that is not Trio: as a program, in a thread, or beside asyncio."""
