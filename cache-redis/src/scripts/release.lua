local key, lock, owner, channel = KEYS[1], ARGV[1] .. '~lock', ARGV[2], ARGV[3]

local lease = live(key, lock, (clock()))
if owner_of(lease) ~= owner then return 0 end
call('HDEL', key, lock)
wake_watchers(key, lease, channel)
return 1
