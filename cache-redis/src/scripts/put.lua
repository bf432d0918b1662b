local key, shape, token, record, channel, origin, is_under_lease = KEYS[1], unpack(ARGV)
local now = clock()
local guard = is_under_lease == '1' and shape .. '~lock' or '~put'

-- The record goes in before the rest goes out. While its slot moves, a key that has been deleted
-- cannot be written again.
local is_latest = token_of(live(key, guard, now)) == token
-- Listing the fields would otherwise copy the old record.
if is_latest then call('HDEL', key, shape) end
local fields = is_latest and call('HGETALL', key)
local written = is_latest and redis.pcall('HSET', key, shape, record)
if type(written) == 'number' then
  for i = 1, #fields, 2 do
    if fields[i] ~= shape then call('HDEL', key, fields[i]) end
  end
  call('PEXPIREAT', key, sub(record, 1, 13))
else
  call('DEL', key)
end
redis.pcall('PUBLISH', channel, 'I' .. origin .. key)
if type(written) == 'table' then return written end
return is_latest and 1 or 0
