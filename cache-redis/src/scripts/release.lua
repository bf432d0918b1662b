local lock, owner, channel = ARGV[1] .. '~lock', ARGV[2], ARGV[3]

if not is_owned(lock, owner) then return 0 end
redis.call('HDEL', key, lock)
-- The user may not be allowed to publish.
if is_watched(fields[lock]) then redis.pcall('PUBLISH', channel, 'L' .. key) end
return 1
