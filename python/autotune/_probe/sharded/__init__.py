"""`profile --sharded`: tensor parallelism against none."""
