local shape, channel = ARGV[1], ARGV[2]
local lock = shape .. '~lock'

-- Drops the dead fields, such as an earlier build's, and returns the latest deadline.
local function prune(key)
  local now, fields, latest = clock(), call('HGETALL', key), 0
  for i = 1, #fields, 2 do
    local deadline = deadline_of(fields[i + 1])
    if deadline <= now then call('HDEL', key, fields[i]) end
    latest = math.max(latest, deadline)
  end
  return string.format('%d', latest)
end

local function for_key(key, token, record)
  local lease = stored(key, lock)
  if token_of(lease) ~= token then return 0 end
  -- HSET comes first, because a full server refuses only a script's first write.
  call('HSET', key, shape, record)
  call('HDEL', key, lock)
  call('PEXPIREAT', key, call('HLEN', key) == 1 and sub(record, 1, 13) or prune(key))
  wake_watchers(key, lease, channel)
  return 1
end
