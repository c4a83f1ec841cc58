# Settings of minilet. Every flag of `minilet run` is a key here; see `minilet run --help`.
# After a change: systemctl restart minilet. That disturbs no pod.
