"""The HTTP side of `tuner serve`: the routes of its API, its token, and its page. The work is in `jobs`."""
