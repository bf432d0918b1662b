-- The usual fill, of an entry that holds only this lease, with nobody waiting.
do
  local only = redis.pcall('HGETALL', KEYS[1])
  if #only == 2 and string.sub(only[2], 15) == ARGV[2] and only[1] == ARGV[1] .. '~lock' then
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
    redis.call('HDEL', KEYS[1], only[1])
    redis.call('PEXPIREAT', KEYS[1], string.sub(ARGV[3], 1, 13))
    return 1
  end
end

