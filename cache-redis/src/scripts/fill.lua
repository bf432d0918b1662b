local shape, token, record, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local lock = shape .. '~lock'

if token_of(lock) ~= token then return 0 end
local lease = fields[lock]
fields[lock] = nil
dead[#dead + 1] = lock
save(shape, record)
if is_watched(lease) then redis.pcall('PUBLISH', channel, 'L' .. key) end
return 1
