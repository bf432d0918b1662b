local key, lock, owner, millis = KEYS[1], ARGV[1] .. '~lock', ARGV[2], ARGV[3]
local now = clock()

local lease = live(key, lock, now)
if owner_of(lease) ~= owner then return 0 end
save(key, lock, string.format('%d', now + millis) .. sub(lease, 14), now)
return 1
