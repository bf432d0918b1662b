-- The start of every script that works on an entry.
-- An entry is one hash. Each field's value starts with its deadline: 13 digits of Unix ms and ':'.
local key = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local MILLIS = '%d%d%d%d%d%d%d%d%d%d%d%d%d'

-- The live fields by name, and the names of the rest.
local fields, dead = {}, {}
local stored = redis.pcall('HGETALL', key)
if stored.err then
  if not string.find(stored.err, 'WRONGTYPE') then return stored end
  redis.call('DEL', key)
end
for i = 1, #stored, 2 do
  local deadline = string.match(stored[i + 1], '^(' .. MILLIS .. '):')
  if deadline and tonumber(deadline) > now then
    fields[stored[i]] = stored[i + 1]
  else
    dead[#dead + 1] = stored[i]
  end
end

local function deadline_of(value)
  return tonumber(string.sub(value, 1, 13))
end

-- Writes one field, drops the dead ones, and makes the hash end with its last field.
-- HSET comes first, because a full server refuses only a script's first write.
local function save(name, value)
  redis.call('HSET', key, name, value)
  fields[name] = value
  for _, other in ipairs(dead) do
    if other ~= name then redis.call('HDEL', key, other) end
  end
  local latest = 0
  for _, live in pairs(fields) do
    latest = math.max(latest, deadline_of(live))
  end
  redis.call('PEXPIREAT', key, string.format('%d', latest))
end

-- A lease or put token is '<deadline>:<owner>.<server time in µs>'. A client may send a command
-- twice, and the time keeps a token that an eviction revoked from coming back.
-- A lease ends in ':w' once somebody waits for it.
local function grant(name, owner, millis)
  local token = string.format('%s.%s%06d', owner, time[1], time[2])
  save(name, string.format('%d:%s', now + millis, token))
  return token
end

local function token_of(name)
  return fields[name] and string.match(fields[name], '^(%x+%.%d+)', 15)
end

local function is_owned(name, owner)
  return fields[name] and string.sub(fields[name], 15, 30) == owner
end

local function is_watched(lease)
  return string.sub(lease, -2) == ':w'
end

-- A record is '<deadline>:<time written>:<bytes>'.
local function record_starts_with(name, start)
  return string.sub(fields[name], 29, 28 + #start) == start
end

