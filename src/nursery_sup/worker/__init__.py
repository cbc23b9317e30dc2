"""Children that run Python in a process of their own and take calls: workers, and pools of them."""
