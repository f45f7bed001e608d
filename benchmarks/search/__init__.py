"""How many launches a search needs to reach the front. docs/search.md has the method and the figures."""
