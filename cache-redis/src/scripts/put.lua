local key, shape, token, record, channel, origin = KEYS[1], unpack(ARGV)
local now = clock()

local is_latest = token_of(live(key, '~put', now)) == token
call('DEL', key)
redis.pcall('PUBLISH', channel, 'I' .. origin .. key)
if not is_latest then return 0 end
save(key, shape, record, now)
return 1
