-- The start of every script that works on a stamp.
-- A stamp is '<nonce>.<server time in µs>'. A group's goes on with ':<lifetime>:<deadline>' in ms.
local key = KEYS[1]

local stamp = redis.pcall('GET', key)
local id, term = string.match(type(stamp) == 'string' and stamp or '', '^(%x+%.%d+)(.*)$')
if id and string.find(id, '.', 1, true) ~= 17 or id and #id ~= 33 then id = nil end

-- The time keeps a command that is sent twice from bringing a deleted stamp back.
local function new_id(nonce)
  local time = redis.call('TIME')
  return string.format('%s.%s%06d', nonce, time[1], time[2])
end

local function group_lifetime()
  return id and string.match(term, '^:(%d+):%d+$')
end

local function start_term(id, lifetime)
  local time = redis.call('TIME')
  local deadline = time[1] * 1000 + math.floor(time[2] / 1000) + lifetime
  local value = string.format('%s:%d:%d', id, lifetime, deadline)
  redis.call('SET', key, value, 'PX', lifetime)
  return value
end

