-- The usual claim, of an entry that is not there at all, without the set-up of the general one below.
if redis.call('EXISTS', KEYS[1]) == 0 then
  local time = redis.call('TIME')
  local micros = string.sub('00000' .. time[2], -6)
  local token = ARGV[2] .. '.' .. time[1] .. micros
  local deadline = string.format('%d', (time[1] .. string.sub(micros, 1, 3)) + ARGV[3])
  redis.call('HSET', KEYS[1], ARGV[1] .. '~lock', deadline .. ':' .. token)
  redis.call('PEXPIREAT', KEYS[1], deadline)
  return token
end

