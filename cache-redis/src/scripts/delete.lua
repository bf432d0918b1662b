local key, channel, origin = KEYS[1], ARGV[1], ARGV[2]

local deleted = redis.call('DEL', key)
-- Even if nothing was here, another process may have a copy or a load under way.
-- The user may not be allowed to publish.
redis.pcall('PUBLISH', channel, 'I' .. origin .. key)
return deleted
