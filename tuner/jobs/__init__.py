"""The durable queue of jobs behind `tuner serve`, and its client.

`service` joins the parts. A submission passes `admission`, which holds it to the `policy` of what is
`allowed` and to the operator's `settings`. `preflight` reads its `sent_files`, and it then waits in the
`queue`. The `dispatcher` starts each `attempt` at it as a `runner` process, `retries` says whether another
follows, and the `webhook` announces its end. Of the jobs that have ended, `best_configs` says which holds
the team's best.
"""
