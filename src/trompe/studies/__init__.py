"""A study is the attack path, mapped over cases, methods, budgets and victims."""
