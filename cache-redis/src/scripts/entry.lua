-- The start of every script that works on entries.
-- An entry is one hash. Each field's value starts with its deadline: 13 digits of Unix ms and ':'.
local call, sub = redis.call, string.sub
local MILLIS = '%d%d%d%d%d%d%d%d%d%d%d%d%d'

-- The server's time, in ms and in µs.
local function clock()
  local time = call('TIME')
  local micros = time[1] * 1000000 + time[2]
  return math.floor(micros / 1000), micros
end

local function deadline_of(value)
  return string.find(value, '^' .. MILLIS .. ':') and tonumber(sub(value, 1, 13)) or 0
end

-- Like `call`, but it deletes a key that is not a hash.
local function on_hash(command, key, ...)
  local answer = redis.pcall(command, key, ...)
  if type(answer) ~= 'table' or not answer.err then return answer end
  if string.find(answer.err, 'WRONGTYPE') then call('DEL', key) end
  return call(command, key, ...)
end

local function live(key, name, now)
  local value = on_hash('HGET', key, name)
  return value and deadline_of(value) > now and value
end

-- Writes a field, and makes the hash last at least as long.
local function save(key, name, value, now)
  on_hash('HSET', key, name, value)
  local left = call('PTTL', key)
  if left < 0 or now + left < deadline_of(value) then call('PEXPIREAT', key, sub(value, 1, 13)) end
end

-- A lease or put token is '<deadline>:<owner>.<server time in µs>'. A client may send a command
-- twice, and the time keeps a token that an eviction revoked from coming back.
local function token_of(lease)
  return lease and sub(lease, 15, 47)
end

local function owner_of(lease)
  return lease and sub(lease, 15, 30)
end

-- A lease ends in ':w' once somebody waits for it. The user may not be allowed to publish.
local function wake_watchers(key, lease, channel)
  if #lease > 47 then redis.pcall('PUBLISH', channel, 'L' .. key) end
end

-- A record is '<deadline>:<time written>:<bytes>'.
local function starts_with(record, bytes)
  return sub(record, 29, 28 + #bytes) == bytes
end

