"""Reading stories and parallel text."""
