local shape, token, record, channel, origin = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

local is_latest = token_of('~put') == token
redis.call('DEL', key)
redis.pcall('PUBLISH', channel, 'I' .. origin .. key)
if not is_latest then return 0 end
fields, dead = {}, {}
save(shape, record)
return 1
