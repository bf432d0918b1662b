-- As a script with a key, it reaches the same node of a cluster from every process.
return redis.call('TIME')
