"""The models that `auto` tries, one a file. Each gives members: a module and held-out scores."""
